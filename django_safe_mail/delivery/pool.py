"""One transport's connections in one worker, and what each is doing."""

import time
from collections import deque
from queue import SimpleQueue
from typing import NamedTuple

from django.db import connections

from ..conf import TransportConf
from ..logs import log_failure
from ..transports.types import Outcome, Verdict
from . import ledger
from .connection import Connection
from .ledger import Job

_QUIT_SECONDS = 1


class News(NamedTuple):
    finished: list[tuple[Job, Outcome]]
    fault: Outcome | None
    """Why no connection at all could be opened."""


class Pool:
    def __init__(self, conf: TransportConf, doorbell: SimpleQueue[None]) -> None:
        self._conf = conf
        self._doorbell = doorbell
        self._reports: deque[tuple[Connection, Outcome | None]] = deque()
        self._closing: list[Connection] = []
        self.width = conf.connections
        self.opening: dict[Connection, float] = {}
        self.idle: list[Connection] = []
        self.busy: dict[Connection, Job] = {}

    def __len__(self) -> int:
        return len(self.opening) + len(self.idle) + len(self.busy)

    def grow_to(self, count: int) -> None:
        for _ in range(min(count, self.width) - len(self)):
            connection = Connection.warm_or_new(self._conf)
            connection.listener = self._listen
            self.opening[connection] = time.monotonic() + self._conf.timeout.total_seconds()
            connection.open()

    def start(self, job: Job) -> None:
        connection = self.idle.pop()
        self.busy[connection] = job
        connection.send(job.handoff)

    def collect(self) -> News:
        finished, fault = [], None
        for connection, deadline in list(self.opening.items()):
            if time.monotonic() > deadline:
                self._listen(connection, Outcome(Verdict.FAULT, "connect", "It does not connect."))
        while self._reports:
            connection, outcome = self._reports.popleft()
            job = self.busy.pop(connection, None)
            if job and outcome:
                finished.append((job, outcome))
            elif self.opening.pop(connection, None) is None:
                continue  # it was given up on
            if outcome is None or outcome.verdict not in (Verdict.FAULT, Verdict.UNKNOWN):
                self.idle.append(connection)
                continue
            connection.close()  # its successor connects before anything is claimed for it
            if not job:
                # Servers cap connections, and one refused among others that work is no outage.
                self.width = max(1, len(self))
                fault = None if len(self) else outcome
        return News(finished, fault)

    def abandon_overdue(self) -> list[Job]:
        """A backend that cannot be interrupted is left to finish, and to record that itself."""
        cut_off = time.monotonic() - self._conf.timeout.total_seconds() - 0.1
        overdue = {c: job for c, job in self.busy.items() if job.handoff.deadline < cut_off}
        for connection, job in overdue.items():
            del self.busy[connection]
            connection.listener = lambda _, outcome, job=job: _record_late(job, outcome)  # type: ignore[misc]
            connection.close()
        return list(overdue.values())

    def close_idle(self, *, keep_one: bool) -> None:
        if keep_one and self.idle:
            self.idle.pop().keep_warm()
        for connection in [*self.idle, *self.opening]:
            connection.close()
        self._closing += self.idle
        self.idle, self.opening = [], {}

    def wait_until_closed(self) -> None:
        """Give each its moment to say QUIT."""
        deadline = time.monotonic() + _QUIT_SECONDS
        while self._closing:
            self._closing.pop().wait_until_closed(deadline)

    def _listen(self, connection: Connection, outcome: Outcome | None) -> None:
        self._reports.append((connection, outcome))
        self._doorbell.put(None)


def _record_late(job: Job, outcome: Outcome | None) -> None:
    try:
        if outcome:
            ledger.record_by_token(job, outcome)
    except Exception as error:
        log_failure(f"Recording the late result of {job.attempt.pk}", error)
    finally:
        connections.close_all()
