"""The threads that own the sockets. Only a project's own code makes queries in them."""

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from django.db import close_old_connections, connections

from ..conf import TransportConf
from ..text import describe, one_line
from ..transports.base import Transport
from ..transports.deadline import to_connect
from ..transports.factory import make_transport
from ..transports.types import Outcome, Verdict
from .due import Mail
from .recording import Answered, Job, record_late

_HANG_UP_AFTER = 15

Reply = Future[Outcome | None]

_spares: dict[tuple[int, str], Sender] = {}
"""One open connection for each transport, which saves this process's next mail its login."""


class Sender:
    transport: Transport
    sent_ahead = False
    """The server has another mail's envelope, and waits for its content."""
    next_mail: Mail | None = None
    """That mail, for as long as it is kept for this connection."""
    started_at = 0.0

    def __init__(self, conf: TransportConf) -> None:
        self.conf = conf
        self._calls: SimpleQueue[tuple[Callable[[], Outcome | None], Reply] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="safe-mail", daemon=True)
        self.thread.start()

    def call(self, function: Callable[[], Outcome | None]) -> Reply:
        self._calls.put((function, reply := Reply()))
        return reply

    def close(self) -> None:
        self._calls.put(None)

    def connect(self, deadline: float) -> Outcome | None:
        try:
            if not hasattr(self, "transport"):
                self.transport = make_transport(self.conf)
        except Exception as error:
            return Outcome(Verdict.FAULT, "connect", one_line(describe(error)))
        return self.transport.connect(deadline)

    def _serve(self) -> None:
        while call := self._next_call():
            call[1].set_result(call[0]())
            del call  # it holds the message
            # As after a request: a `post_send` receiver's query must not use up a database pool.
            close_old_connections()
        self._hang_up()

    def _next_call(self) -> tuple[Callable[[], Outcome | None], Reply] | None:
        try:
            return self._calls.get(timeout=_HANG_UP_AFTER)
        except Empty:
            self._hang_up()
            return self._calls.get()

    def _hang_up(self) -> None:
        if hasattr(self, "transport"):
            self.transport.close()
        connections.close_all()  # a project's own backend may have opened some


class _Opening(NamedTuple):
    reply: Reply
    began: float
    deadline: float


class _Sending(NamedTuple):
    reply: Reply
    job: Job


class Pool:
    """One transport's connections in one worker."""

    def __init__(self, conf: TransportConf, most: int, wake_loop: Callable[[object], None]) -> None:
        self._conf, self.most, self._wake_loop = conf, most, wake_loop
        self.width = most
        """Fewer than `most` once the server has shown that it allows fewer."""
        self._narrowed_at = 0.0
        self.first_began = math.inf
        """When it began to open its first connection."""
        self.opening: dict[Sender, _Opening] = {}
        self.idle: list[Sender] = []
        self.busy: dict[Sender, _Sending] = {}

    def __len__(self) -> int:
        return len(self.opening) + len(self.idle) + len(self.busy)

    def _narrow_to(self, width: int) -> None:
        self.width, self._narrowed_at = width, time.monotonic()

    @property
    def connecting_since(self) -> float:
        """Infinite, unless all of its connections are still opening."""
        times = [] if self.idle or self.busy else [o.began for o in self.opening.values()]
        return min(times, default=math.inf)

    def grow_to(self, count: int) -> None:
        if (now := time.monotonic()) - self._narrowed_at > _HANG_UP_AFTER:
            self.width = self.most  # the limit may have been other clients' doing
        for _ in range(min(count, self.width) - len(self)):
            sender = _spares.pop((os.getpid(), self._conf.name), None)
            if sender and sender.conf is not self._conf:  # the settings have changed, in a test
                sender.close()
                sender = None
            sender = sender or Sender(self._conf)
            deadline = to_connect(now + self._conf.timeout.total_seconds())
            reply = sender.call(partial(sender.connect, deadline))
            self.opening[sender] = _Opening(reply, now, deadline)
            self.first_began = min(self.first_began, now)
            reply.add_done_callback(self._wake_loop)

    def start(self, sender: Sender, job: Job, next_mail: Mail | None) -> None:
        self.idle.remove(sender)
        sender.sent_ahead, sender.next_mail = next_mail is not None, next_mail
        sender.started_at = time.monotonic()
        self.busy[sender] = _Sending(sender.call(partial(sender.transport.send, job.handoff)), job)
        self.busy[sender].reply.add_done_callback(self._wake_loop)

    @property
    def chained(self) -> list[Mail]:
        return [sender.next_mail for sender in (*self.idle, *self.busy) if sender.next_mail]

    def unchain(self, after: float = 0) -> None:
        """Let go of the mail that has been kept for a connection for over so many seconds."""
        for sender in (*self.idle, *self.busy):
            if time.monotonic() - sender.started_at >= after:
                sender.next_mail = None

    def close_unchained(self) -> None:
        """Their servers wait for content that will not come, and only a close takes that back."""
        for sender in [s for s in self.idle if s.sent_ahead and not s.next_mail]:
            self.idle.remove(sender)
            sender.close()

    def collect_opened(self) -> Outcome | None:
        """Returns the fault, if no connection at all could be opened."""
        fault, fault_began = None, 0.0
        for sender, (reply, began, deadline) in list(self.opening.items()):
            if reply.done():
                outcome = reply.result()
            elif time.monotonic() > deadline + 1:  # a backend whose `open()` takes no deadline
                outcome = Outcome(Verdict.FAULT, "connect", "It does not connect.")
            else:
                continue
            del self.opening[sender]
            if outcome is None:
                self.idle.append(sender)
            else:
                sender.close()
                outcome.timings["total"] = time.monotonic() - began
                fault, fault_began = outcome, began
        # Servers cap connections, and one refused among others that may work is no outage. Later
        # ones do not count, or a trickle of mail to a silent server would always have one.
        if fault and (self.idle or self.busy or self.connecting_since <= fault_began):
            self._narrow_to(len(self))
            return None
        if fault:
            self.width = self.most
        return fault

    def collect_answers(self) -> list[Answered]:
        answers, at_once = [], len(self.busy)
        for sender in [sender for sender, sending in self.busy.items() if sending.reply.done()]:
            reply, job = self.busy.pop(sender)
            outcome = reply.result()
            assert outcome is not None
            if outcome.verdict is Verdict.BUSY:
                if self.width == 1 == at_once:
                    outcome.verdict = Verdict.FAULT  # others use up the account's limit
                self._narrow_to(max(1, min(self.width, len(self.busy))))
            answers.append(Answered(job, outcome))
            # After a failure, the next connection is open before anything is claimed for it.
            if outcome.verdict in (Verdict.FAULT, Verdict.UNKNOWN) or len(self) >= self.width:
                sender.close()
            else:
                self.idle.append(sender)
        return answers

    def abandon_overdue(self) -> list[Job]:
        """A backend that cannot be interrupted is left to finish, and to record that itself."""
        cut_off = time.monotonic() - self._conf.timeout.total_seconds() - 0.1
        abandoned = []
        for sender, (reply, job) in list(self.busy.items()):
            if job.handoff.deadline < cut_off and not reply.done():
                del self.busy[sender]
                reply.add_done_callback(partial(record_late, job))
                sender.close()
                abandoned.append(job)
        return abandoned

    def close_idle(self, *, keep_one: bool) -> list[Sender]:
        key = os.getpid(), self._conf.name
        # Where the server allows one connection, a spare would lock out every other process.
        if keep_one and self.width > 1 and self.idle and key not in _spares:
            _spares[key] = self.idle.pop()
        closing, self.idle = self.idle, []
        for sender in [*closing, *self.opening]:
            sender.close()
        self.opening, self.width = {}, self.most
        return closing
