"""The loop: collect, record and claim, start, wait.

`email_worker` runs it for ever, `reconcile_emails` until nothing is due, and a task for one slice.
"""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue

from django.db import Error as DatabaseError
from django.db import connections
from django.db.models import Q
from django.db.transaction import TransactionManagementError

from ..conf import get_conf
from ..lifecycle.changes import Observer
from ..storage.databases import open_transactions, recover_from
from ..storage.watchdog import Watchdog
from . import due
from .builders import Builders
from .recording import RETRY_PAUSE
from .stopping import Stop
from .transport_worker import POLL, TransportWorker

LINGER = 1.5
"""Seconds for which a worker stays for mail that is about to fall due."""

_MOST_AFTER_CONNECTING = 5
_DATABASE_PATIENCE = 10
_IDLE_POLL = 0.08


class Worker:
    def __init__(
        self,
        transports: Iterable[str] | None = None,
        *,
        builds: bool = True,
        observe: Observer = lambda changes: None,
        inline: bool = False,
        only: Q | None = None,
        call_for_help: Callable[[], None] = lambda: None,
    ) -> None:
        """Serves these transports, or all.

        With `inline`, builders run in this thread, and neither mail that is nearly due nor a
        connection that outlasts the time is awaited.
        `only` narrows the mail. `call_for_help` is called when another worker could join in: the
        backlog is long and `WORKERS` has room, or this one's time is up and hand-offs have stalled.
        """
        self._wake_ups: SimpleQueue[object] = SimpleQueue()
        inline = inline or any(c.in_atomic_block for c in connections.all(initialized_only=True))
        self._awaits_connections = not inline
        self.transports = [
            TransportWorker(
                name,
                self._wake_ups.put,
                observe,
                linger=0 if inline else LINGER,
                only=only,
                call_for_help=call_for_help,
            )
            for name in (get_conf().transports if transports is None else transports)
        ]
        self._builders = Builders(self._wake_ups.put, observe, inline=inline, only=only)
        self._parts: list[Builders | TransportWorker] = [self._builders] if builds else []
        self._parts += self.transports

    def run(
        self,
        until: float = math.inf,
        *,
        forever: bool = False,
        keep_one: bool = False,
        stop: Stop | None = None,
    ) -> None:
        """Claim until `until`, on `time.monotonic()`, or a stop. Then record what is in flight.

        With `keep_one`, a connection stays open for this process's next run.
        """
        if aliases := open_transactions():
            raise TransactionManagementError(
                f"Mail cannot be delivered inside a transaction, and {aliases[0]!r} has one open."
            )
        self._until = self._claims_until = until
        with stop or Stop() as self._stop, Watchdog() as self._watchdog:
            try:
                pause = self._work(forever)
                while forever and self._await_mail(pause):
                    pause = self._work(forever)
            except Exception, SystemExit:  # such as a runner's time limit, but no second Ctrl-C
                self._until = self._claims_until = -math.inf
                self._awaits_connections = False
                self._work(forever=False)  # what was started is still recorded
                raise
            finally:
                for part in self._parts:
                    part.close(keep_one=keep_one and not self._stop.is_asked, seconds=1)

    def _work(self, forever: bool) -> float:
        """Until no part has anything to do, even after one more look.

        That look comes after the leases are released, since a wake-up that found one held has
        left its mail to this worker.

        Returns how long to rest. Mail that is paused, held or another worker's stays due, and
        looking at it again and again would keep a core busy.
        """
        failing_since, has_looked = None, False
        began: float | None = time.monotonic()
        while True:
            try:
                with self._watchdog.armed():
                    waits = [wait for wait in map(self._step, self._parts) if wait is not None]
            except DatabaseError as error:
                failing_since = failing_since or time.monotonic()
                recover_from(error)
                # With a hand-off to record, it waits for the database however long that takes.
                if not any(transport.is_busy for transport in self.transports):
                    if self._stop.is_asked:
                        return 0  # leases and builders' holds lapse by themselves
                    if not forever and time.monotonic() - failing_since > _DATABASE_PATIENCE:
                        raise
                time.sleep(RETRY_PAUSE)
                continue
            failing_since = None
            if waits:
                has_looked, began = False, None
                self._wait(min(waits))
            elif has_looked:
                return min(1, 20 * (time.monotonic() - began)) if began else 0
            else:
                has_looked = True
                self._look_again()

    def _look_again(self) -> None:
        for part in self._parts:
            part.look_again()

    def _step(self, part: Builders | TransportWorker) -> float | None:
        if isinstance(part, TransportWorker):
            # Otherwise no task would ever reach a server that is slow to greet, or hold one that
            # is silent. Later connections do not count, so the task does end.
            since, now = part.connecting_since(self._until), time.monotonic()
            if self._awaits_connections and since <= now:
                made_up = min(now - since, _MOST_AFTER_CONNECTING)
                self._claims_until = max(self._until, now + made_up)
            return part.step(self._may_claim)
        if self._stop.is_asked:
            self._builders.give_back()
        return part.step(self._may_build)

    def _may_claim(self) -> bool:
        return not self._stop.is_asked and time.monotonic() < self._claims_until

    def _may_build(self) -> bool:
        """A slow builder keeps this worker anyway, and no other worker may run the rest."""
        is_kept = any(build.began < self._until for build in self._builders.running)
        return self._may_claim() or (is_kept and not self._stop.is_asked)

    def _wait(self, seconds: float) -> None:
        with suppress(Empty):
            self._wake_ups.get(timeout=min(max(seconds, 0), POLL))
            while True:
                self._wake_ups.get_nowait()

    def _await_mail(self, pause: float) -> bool:
        """Returns False on a stop."""
        names, idle_since = [transport.name for transport in self.transports], time.monotonic()
        while not self._stop.is_asked:
            time.sleep(max(pause, _IDLE_POLL))
            pause = 0
            if time.monotonic() - idle_since > LINGER:
                for part in self._parts:
                    part.close(keep_one=True)
            try:
                with self._watchdog.armed():
                    if due.anything_is_due(names):
                        self._look_again()
                        return True
            except DatabaseError as error:
                recover_from(error)
                time.sleep(RETRY_PAUSE)
        return False
