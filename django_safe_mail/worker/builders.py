"""Running the builders of `send_later()`, a few at a time."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime, timedelta
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from django.core.mail import EmailMessage
from django.db import Error as DatabaseError
from django.db import connections
from django.db.models import Min, Q

from ..conf import DEFAULT_TRANSPORT, get_conf
from ..lifecycle import building, store
from ..lifecycle.changes import Change, Observer
from ..lifecycle.preparation import Prepared, prepare_built
from ..logs import log_failure
from ..message.builder_call import BuilderCall
from ..message.frozen import FORMAT_VERSION
from ..models import EmailAttempt, EventKind, State
from ..storage import clock, contents, origin, watchdog
from ..storage.databases import in_each, recover_from
from ..text import describe
from .due import ROWS_AHEAD, SENDING_ORDER, Mails, anything_is_due
from .limits import RENEW_EVERY, Lease
from .recording import RETRY_PAUSE, retry_on_db_error
from .transport_worker import POLL

THREADS = 8
_LONGEST_BUILD = 3600

Result = Prepared | BaseException | None


class _Build(NamedTuple):
    attempt: EmailAttempt
    result: Future[Result]
    began: float


def waiting(database: str) -> Mails:
    mails = origin.local(database).filter(state=State.RENDERING)
    return mails.filter(format_version__lte=FORMAT_VERSION).order_by(*SENDING_ORDER)


def next_due_at() -> datetime | None:
    times = in_each(lambda database: waiting(database).aggregate(at=Min("due_at"))["at"])
    return min(filter(None, times), default=None)


class Builders:
    """With `inline`, they run in the loop's own thread, which alone sees a TestCase's rows."""

    def __init__(
        self,
        wake_loop: Callable[[object], None],
        observe: Observer,
        *,
        inline: bool,
        only: Q | None = None,
    ) -> None:
        self._wake_loop, self._observe, self._inline, self._only = wake_loop, observe, inline, only
        self.lease = Lease(DEFAULT_TRANSPORT, "build")
        self.running: list[_Build] = []
        self._due: list[EmailAttempt] = []
        self._calls: SimpleQueue[tuple[_Build, bytes] | None] = SimpleQueue()
        self._threads = 0
        self._looked_at = self._renewed_at = -math.inf

    def look_again(self) -> None:
        self._looked_at = -math.inf

    def step(self, may_start: Callable[[], bool]) -> float | None:
        """Returns the seconds for which it can wait, or None if it has nothing to do."""
        overdue = time.monotonic() - _LONGEST_BUILD
        ended = [build for build in self.running if build.result.done() or build.began < overdue]
        for database in {build.attempt.database for build in ended}:
            own = [build for build in ended if build.attempt.database == database]
            # If that is a second database and is down, they are built again once it is back.
            for changes in in_each(partial(_record, own), only=[database]):
                self._observe(changes)
        for build in ended:
            self.running.remove(build)
            self._threads -= not build.result.done()  # that thread is lost to its builder
        started = may_start() and self._start()
        if self.running and time.monotonic() - self._renewed_at > RENEW_EVERY:
            self._renewed_at = time.monotonic()
            for build in (b for b in self.running if self._renewed_at - b.began > RENEW_EVERY):
                building.keep_holding(build.attempt, _hold(build.attempt))
            if self.lease.is_held:
                self.lease.take()
        if ended or started:
            return 0
        if self.running:
            return POLL
        if self.lease.is_held:
            self.lease.release()
        return None

    def give_back(self) -> None:
        """A stop does not wait for builders. They send nothing, so they can run again."""
        while self.running:
            building.give_back(self.running.pop().attempt)

    def close(self, *, keep_one: bool, seconds: float = 0) -> None:
        for _ in range(self._threads):
            self._calls.put(None)
        self._threads, self._due = 0, []

    def _start(self) -> bool:
        if len(self.running) >= THREADS:
            return False
        if not self._due and time.monotonic() - self._looked_at > POLL:
            self._looked_at = time.monotonic()
            if not anything_is_due(transports=()):  # the cheaper query, while a backlog drains
                return False
            wanted = Q(due_at__lte=clock.now()) & (self._only or Q())
            found = in_each(lambda database: list(waiting(database).filter(wanted)[:ROWS_AHEAD]))
            self._due = [*attempts for attempts in found]
        if self._due and not self._only and self.lease.is_renewable:
            self.lease.take()
        if not (self._due and (self._only or self.lease.is_held)):
            self._due = []
            return False
        room = 1 if self._inline else THREADS - len(self.running)
        batch, self._due = self._due[:room], self._due[room:]
        begun = [*filter(None, (building.begin(attempt, _hold(attempt)) for attempt in batch))]
        for database in {change.attempt.database for change in begun}:
            won = store.commit([change for change in begun if change.attempt.database == database])
            self._observe(won)
            attempts = [change.attempt for change in won if change.kind == EventKind.BUILDING]
            packed = contents.load(database, [attempt.pk for attempt in attempts])
            for attempt in attempts:
                self._run(_Build(attempt, Future(), time.monotonic()), packed[attempt.pk])
            if won:
                self.look_again()
        return bool(self._due or self.running)

    def _run(self, build: _Build, packed: bytes) -> None:
        self.running.append(build)
        if self._inline:
            with watchdog.paused():
                build.result.set_result(_call(build.attempt, packed))
            return
        build.result.add_done_callback(self._wake_loop)
        self._calls.put((build, packed))
        if self._threads < len(self.running):
            self._threads += 1
            threading.Thread(target=self._serve, name="safe-mail-builder", daemon=True).start()

    def _serve(self) -> None:
        while call := self._calls.get():
            for connection in connections.all(initialized_only=True):
                if connection.connection and not connection.is_usable():  # as after a restart
                    connection.close()
            result = _call(call[0].attempt, call[1])
            for connection in connections.all(initialized_only=True):
                # It may be what failed. And a pool has fewer connections than there are threads.
                if isinstance(result, BaseException) or getattr(connection, "pool", None):
                    connection.close()
            call[0].result.set_result(result)
        connections.close_all()


def _hold(attempt: EmailAttempt) -> timedelta:
    transports = get_conf().transports
    return 2 * transports.get(attempt.transport, transports[DEFAULT_TRANSPORT]).timeout


def _call(attempt: EmailAttempt, packed: bytes) -> Result:
    try:
        with BuilderCall.unpack(packed).built() as message:
            if message is not None and not isinstance(message, EmailMessage):
                raise TypeError(f"The builder must return an EmailMessage, not {type(message)}.")
            if message is None or not message.recipients():
                return None
            return prepare_built(attempt, message)
    except (Exception, SystemExit) as error:
        log_failure(f"The builder of {attempt.pk}", error)
        return error


def _record(builds: list[_Build], database: str) -> list[Change]:
    try:
        return retry_on_db_error(partial(_record_results, builds, database), RETRY_PAUSE)
    except DatabaseError as error:
        # In an outage what follows fails too, and the results are kept. Otherwise the database
        # objects to one mail, as MySQL's utf8mb3 does to an emoji, and that must not stop the rest.
        recover_from(error, database)
        if len(builds) > 1:
            return [*_record([build], database) for build in builds]
        reason = f"{type(error).__name__}: It could not be stored."
        return [*filter(None, [building.fail(builds[0].attempt, reason)])]


def _record_results(builds: list[_Build], database: str) -> list[Change]:
    built, unbuilt = {}, []
    for attempt, future, _ in builds:
        if not future.done():
            reason = f"TimeoutError: No result in {_LONGEST_BUILD} seconds."
            unbuilt.append(building.fail(attempt, reason))
        elif isinstance(result := future.result(), BaseException):
            unbuilt.append(building.fail(attempt, describe(result)))
        elif result is None:
            unbuilt.append(building.drop(attempt, "The builder had nothing to send."))
        else:
            built[attempt] = result
    return [*filter(None, unbuilt), *(building.finish(database, built) if built else [])]
