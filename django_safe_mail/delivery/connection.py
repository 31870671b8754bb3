"""A thread that owns one socket and never touches the database."""

import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from django.db import connections

from ..conf import TransportConf
from ..text import describe, one_line
from ..transports.base import Transport
from ..transports.factory import make_transport
from ..transports.types import Handoff, Outcome, Verdict

_IDLE_SECONDS = 15
_CONNECT_SECONDS = 30

Listener = Callable[["Connection", Outcome | None], None]
"""Called in the connection's thread when a job is done. None means that it is open."""

_spares: dict[tuple[int, str], "Connection"] = {}


class Connection:
    transport: Transport

    def __init__(self, conf: TransportConf) -> None:
        self.conf = conf
        self.listener: Listener = lambda connection, outcome: None
        self._jobs: SimpleQueue[Callable[[], Outcome | None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="safe-mail", daemon=True)
        self._thread.start()

    @classmethod
    def warm_or_new(cls, conf: TransportConf) -> "Connection":
        if (spare := _spares.pop((os.getpid(), conf.name), None)) is None:
            return cls(conf)
        if spare.conf is conf:
            return spare
        spare.close()
        return cls(conf)

    def keep_warm(self) -> None:
        """Leave it for this process's next task."""
        if _spares.setdefault((os.getpid(), self.conf.name), self) is not self:
            self.close()

    def open(self) -> None:
        self._jobs.put(self._open)

    def send(self, handoff: Handoff) -> None:
        self._jobs.put(lambda: self.transport.send(handoff))

    def close(self) -> None:
        self._jobs.put(None)

    def wait_until_closed(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))

    def _open(self) -> Outcome | None:
        try:
            if not hasattr(self, "transport"):
                self.transport = make_transport(self.conf)
        except Exception as error:
            return Outcome(Verdict.FAULT, "connect", one_line(describe(error)))
        seconds = min(self.conf.timeout.total_seconds(), _CONNECT_SECONDS)
        return self.transport.connect(time.monotonic() + seconds)

    def _serve(self) -> None:
        while job := self._next_job():
            outcome = job()
            del job  # it holds the message
            self.listener(self, outcome)
        self._hang_up()

    def _next_job(self) -> Callable[[], Outcome | None] | None:
        try:
            return self._jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            self._hang_up()
            return self._jobs.get()

    def _hang_up(self) -> None:
        if hasattr(self, "transport"):
            self.transport.close()
        connections.close_all()  # a project's own backend may have opened some
