"""Writing outcomes and claims together. After an error the write is repeated, never the send."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

from django.db import Error as DatabaseError
from django.db import InterfaceError, OperationalError, connections

from ..lifecycle import evidence, handoffs, store
from ..lifecycle.changes import Change
from ..logs import log_failure
from ..models import EmailAttempt
from ..transports.types import Handoff, Outcome, Verdict

_OUTCOME_PATIENCE = 3600  # an outcome that is dropped becomes doubt, so it is worth the wait
_NOT_STARTED = Outcome(Verdict.NOT_STARTED, "start", "The database failed during the claim.")

Result = TypeVar("Result")


class Job(NamedTuple):
    attempt: EmailAttempt
    handoff: Handoff


class Entry(NamedTuple):
    change: Change
    job: Job | None = None
    """What may start if the change holds."""


def persist(action: Callable[[], Result], patience: float) -> Result:
    """Reconnect and repeat for as long as the database is out of reach."""
    give_up_at, pause = None, 0.0
    while True:
        try:
            return action()
        except (OperationalError, InterfaceError) as error:
            if give_up_at is None:
                give_up_at = time.monotonic() + patience
                log_failure("A database call, which will be repeated,", error, logging.WARNING)
            if time.monotonic() > give_up_at:
                raise
            _drop_broken_connections()
            time.sleep(pause)
            pause = min(pause * 2 + 0.05, 1)


def record(
    finished: Sequence[tuple[Job, Outcome]], entries: Sequence[Entry]
) -> tuple[list[Change], list[Change]]:
    """Returns the changes that held: those still to be announced, and those that have been."""
    won: list[Change] = []
    unsure: list[tuple[Job, Outcome]] = []
    try:
        reports = [_report(job.attempt, job, outcome) for job, outcome in finished]
        # Outcomes go first, so that no connection has two claims open.
        changes = [*filter(None, reports), *(entry.change for entry in entries)]
        for _, group in groupby(changes, lambda change: change.attempt.database):
            won += store.write(list(group))
    except DatabaseError as error:
        log_failure("Writing claims and outcomes", error, logging.WARNING)
        _drop_broken_connections()
        # The commit may have gone through all the same.
        unsure = [(e.job, _NOT_STARTED) for e in entries if e.job and e.change not in won]
    recorded = {change.attempt.pk for change in won}
    missed = [(job, outcome) for job, outcome in finished if job.attempt.pk not in recorded]
    return won, [*filter(None, (_record_or_log(job, outcome) for job, outcome in missed + unsure))]


def record_by_token(job: Job, outcome: Outcome) -> Change | None:
    rule = partial(_report, job=job, outcome=outcome)
    return persist(lambda: evidence.revise_with_successors(job.attempt, rule), _OUTCOME_PATIENCE)


def _record_or_log(job: Job, outcome: Outcome) -> Change | None:
    try:
        return record_by_token(job, outcome)
    except DatabaseError as error:
        log_failure(f"Recording the result of {job.attempt.pk}", error)
        return None  # its claim will go stale


def _report(attempt: EmailAttempt, job: Job, outcome: Outcome) -> Change | None:
    return handoffs.report(attempt, job.handoff.token, job.handoff.recipients, outcome)


def _drop_broken_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.connection is not None and not connection.is_usable():
            with suppress(DatabaseError):  # MySQL's driver objects if it is closed already
                connection.close()
