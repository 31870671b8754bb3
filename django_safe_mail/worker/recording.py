"""Writing outcomes and claims together. After an error the write is repeated, never the send."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from django.db import Error as DatabaseError

from ..lifecycle import evidence, handoffs, store
from ..lifecycle.changes import Change
from ..logs import log_failure
from ..models import EmailAttempt
from ..storage.databases import PASSING_ERRORS, recover_from
from ..transports.types import Handoff, Outcome, Verdict

RETRY_PAUSE = 0.25
_LATE_PATIENCE = 3600  # an outcome that is dropped becomes doubt, so it is worth the wait
_NOT_STARTED = Outcome(Verdict.NOT_STARTED, "start", "The database failed during the claim.")


class Job(NamedTuple):
    attempt: EmailAttempt
    handoff: Handoff


class Answered(NamedTuple):
    job: Job
    outcome: Outcome
    held: bool = False
    """Whether the breaker holds the mail's sender."""


class Entry(NamedTuple):
    change: Change
    job: Job | None = None
    """What may start if the change holds."""


class Recorded(NamedTuple):
    won: list[Change]
    """These held, and are still to be announced."""
    unrecorded: list[Answered]
    """Their database is out of reach, so they must be offered again."""


def record(answers: Sequence[Answered], entries: Sequence[Entry]) -> Recorded:
    # Databases with outcomes come first, so that no connection has two claims open.
    work: dict[str, tuple[list[Answered], list[Entry]]] = defaultdict(lambda: ([], []))
    for answered in answers:
        work[answered.job.attempt.database][0].append(answered)
    for entry in entries:
        work[entry.change.attempt.database][1].append(entry)
    recorded = Recorded([], [])
    for database, (own_answers, own_entries) in work.items():
        _record_in(database, own_answers, own_entries, recorded)
    return recorded


def _record_in(
    database: str, answers: list[Answered], entries: list[Entry], into: Recorded
) -> None:
    try:
        reports = [_report(answered, answered.job.attempt) for answered in answers]
        won = store.write([*filter(None, reports), *(entry.change for entry in entries)])
    except DatabaseError as error:
        recover_from(error, database)
        # The commit may have gone through all the same, and then those claims must be undone.
        won, answers = [], answers + [Answered(e.job, _NOT_STARTED) for e in entries if e.job]
    into.won.extend(won)
    written = {change.attempt.pk for change in won}
    missed = [answered for answered in answers if answered.job.attempt.pk not in written]
    for index, answered in enumerate(missed):
        try:
            into.won.extend(filter(None, [_record_by_token(answered, announces=False)]))
        except PASSING_ERRORS as error:
            recover_from(error, database)
            into.unrecorded.extend(missed[index:])
            return
        except DatabaseError as error:  # it would fail every time, and its claim will go stale
            log_failure(f"Recording the result of {answered.job.attempt.pk}", error)


def record_late(job: Job, reply: Future[Outcome | None]) -> None:
    """In the thread of a hand-off that the loop has stopped waiting for."""
    try:
        if outcome := reply.result():
            retry_on_db_error(partial(_record_by_token, Answered(job, outcome)), _LATE_PATIENCE)
    except Exception as error:
        log_failure(f"Recording the late result of {job.attempt.pk}", error)


def retry_on_db_error[Result](action: Callable[[], Result], patience: float) -> Result:
    """Reconnect and repeat, for as long as the database is out of reach."""
    give_up_at = time.monotonic() + patience
    while True:
        try:
            return action()
        except PASSING_ERRORS as error:
            if time.monotonic() > give_up_at:
                raise
            recover_from(error)
            time.sleep(RETRY_PAUSE)


def _record_by_token(answered: Answered, *, announces: bool = True) -> Change | None:
    """For a mail that has changed since its claim, as by a webhook or the sweep."""
    rule = partial(evidence.with_successors, partial(_report, answered))
    return store.revise(answered.job.attempt, rule, announces=announces)


def _report(answered: Answered, attempt: EmailAttempt) -> Change | None:
    handoff = answered.job.handoff
    return handoffs.report(
        attempt, handoff.token, handoff.recipients, answered.outcome, held=answered.held
    )
