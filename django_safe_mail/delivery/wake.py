"""Wake-up calls. They carry no mail, and may be lost, late or doubled.

The last argument of each is a time: whoever answers must look for work at or after it.
"""

import logging
import math
import threading
import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from django.db import connections, transaction

from ..lifecycle import clock
from ..lifecycle.databases import in_transaction
from ..logs import log_failure
from ..models import EmailAttempt, State
from . import broker

HORIZON = timedelta(seconds=90)
"""Work that falls due later than this is left to a later sweep."""

_QUIET_SECONDS = 0.2
_COVERED = timedelta(seconds=0.25)

Call = tuple[str, ...]
"""The name of a function in `tasks`, and its first arguments."""

_quiet_until: dict[Call, float] = {}
_timers: dict[Call, threading.Timer] = {}


def for_mail(attempts: Iterable[EmailAttempt]) -> None:
    """After the commit, wake whoever has work with these. Sends in a row share one call."""
    soon, calls = clock.now() + HORIZON, set()
    for attempt in attempts:
        if attempt.due_at and attempt.due_at <= soon:
            calls.add((attempt.database, _call_for(attempt)))
    for database, call in calls:
        after_commit(call, database)


def after_commit(call: Call, database: str) -> None:
    transaction.on_commit(partial(_wake_once, call), using=database)


def now(call: Call) -> None:
    broker.enqueue(*call, clock.now().timestamp())


def at(call: Call, when: datetime) -> None:
    """django-q2 has no precise delay. If this process ends first, the sweep stands in."""
    if timer := _timers.pop(call, None):
        timer.cancel()
    wait = when - clock.now()
    if wait <= timedelta():
        now(call)
    elif wait <= HORIZON:
        timer = _timers[call] = threading.Timer(wait.total_seconds(), _ring, (call, when))
        timer.daemon = True
        timer.start()


def _call_for(attempt: EmailAttempt) -> Call:
    if attempt.state == State.RENDERING:
        return ("build",)
    return ("inquire" if attempt.state == State.UNCERTAIN else "deliver", attempt.transport)


def _wake_once(call: Call) -> None:
    try:
        if (alias := broker.database()) and in_transaction(connections[alias]):
            after_commit(call, alias)  # and not as part of it
        elif broker.runs_inline():
            now(call)
        elif (began := time.monotonic()) >= _quiet_until.get(call, -math.inf):
            _quiet_until[call] = began + _QUIET_SECONDS
            broker.enqueue(*call, (clock.now() + _COVERED).timestamp())
    except Exception as error:
        log_failure("Waking a worker", error, logging.WARNING)


def _ring(call: Call, when: datetime) -> None:
    broker.enqueue(*call, when.timestamp())
    connections.close_all()
