"""Wake-up calls. They carry no mail, and may be lost, late or doubled.

The last argument of each is the time for which it is meant. Whoever answers must look for work at
or after it, and counts its slice from it.
"""

import atexit
import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from django.db import connections, transaction
from django.utils.module_loading import import_string

from ..logs import log_failure
from ..models import EmailAttempt, State
from ..options import without_options
from ..storage import clock
from ..storage.databases import in_transaction
from . import get_runner

HORIZON = timedelta(seconds=90)
"""Work that falls due later than this is left to a later sweep."""

_QUIET_SECONDS = 0.2
"""Sends in a row share one call, which is meant for a moment after they may have committed."""
_BROKER_PATIENCE = 0.05
_MOST_WAITING_FOR_BROKER = 16

Call = tuple[str, ...]
"""The name of a function in `tasks`, and its first arguments."""

_quiet_until: dict[Call, float] = {}
_waiting_for_broker: set[threading.Thread] = set()


def for_mail(attempts: Iterable[EmailAttempt]) -> None:
    """After the commit, wake whoever has work with these."""
    if (runner := get_runner()) is None:
        return
    soon = clock.now() + HORIZON
    by_database = defaultdict(list)
    for attempt in attempts:
        # Later work is left to the sweep, but where there is no schedule a task has to start that.
        if (at := attempt.check_at or attempt.due_at) and (at <= soon or not runner.HAS_SCHEDULE):
            by_database[attempt.database].append(attempt)
    for database, waiting in by_database.items():
        if runner.runs_inline():
            transaction.on_commit(partial(_send_inline, waiting), using=database)
        else:
            for call in set(map(_call_for, waiting)):
                after_commit(call, database)


def after_commit(call: Call, database: str) -> None:
    transaction.on_commit(partial(_wake_once, call), using=database)


def at(call: Call, when: datetime | None = None) -> None:
    """From a worker: now, or at `when`."""
    now = clock.now()
    when = when or now
    enqueue(*call, when.timestamp(), delay=max(0, (when - now).total_seconds()))


def enqueue(task: str, *arguments: object, delay: float = 0) -> None:
    """Never raises: the mail is safe in its row, and the sweep will wake a worker."""
    try:
        if (runner := get_runner()) and not runner.runs_inline():
            runner.enqueue(task, *arguments, delay=delay)
    except Exception as error:
        log_failure("Waking a worker", error, logging.WARNING)


def _call_for(attempt: EmailAttempt) -> Call:
    if attempt.state == State.RENDERING:
        return ("build",)
    if attempt.state == State.UNCERTAIN:
        return ("inquire", attempt.handoff_transport)
    return ("deliver", attempt.transport)


def _wake_once(call: Call) -> None:
    try:
        if (runner := get_runner()) is None:
            return
        if (alias := runner.database()) and in_transaction(connections[alias]):
            after_commit(call, alias)  # and not as part of it
        elif (began := time.monotonic()) >= _quiet_until.get(call, -math.inf):
            _quiet_until[call] = began + _QUIET_SECONDS
            send = partial(enqueue, *call, clock.seconds() + _QUIET_SECONDS + _BROKER_PATIENCE)
            send() if alias else _send_aside(send)
    except Exception as error:
        log_failure("Waking a worker", error, logging.WARNING)


def _send_aside(send: partial[None]) -> None:
    """A broker that is down can take seconds to say so, and a request is waiting."""

    def run() -> None:
        send()
        connections.close_all()
        _waiting_for_broker.discard(thread)

    if len(_waiting_for_broker) < _MOST_WAITING_FOR_BROKER:
        _waiting_for_broker.add(thread := threading.Thread(target=run, daemon=True))
        thread.start()
        thread.join(_BROKER_PATIENCE)


@atexit.register
def _wait_for_broker() -> None:
    """A script that sends a mail and ends has had no time to connect to the broker."""
    ends_at = time.monotonic() + 2
    for thread in list(_waiting_for_broker):
        thread.join(max(0, ends_at - time.monotonic()))


def _send_inline(attempts: list[EmailAttempt]) -> None:
    with without_options():
        import_string("django_safe_mail.tasks.send_inline")([attempt.pk for attempt in attempts])
