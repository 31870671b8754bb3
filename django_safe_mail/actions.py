"""Decisions as the application's own code makes them."""

from functools import partial
from typing import NamedTuple
from uuid import UUID

from . import values
from .exceptions import DecisionRefused
from .lifecycle import decisions
from .models import EmailAttempt
from .models.attempt import UNSENT_STATES
from .runners import wake
from .storage import databases
from .text import one_line
from .worker import transport_state


class Cancellation(NamedTuple):
    cancelled: list[EmailAttempt]
    too_late: list[EmailAttempt]
    """Being sent, or sent or possibly sent to at least one recipient."""


def cancel(
    key: object, *, using: str | None = None, by: object = "", note: str = ""
) -> Cancellation:
    """Stop the mail under a key that no worker has claimed, in the caller's transaction."""
    try:
        wanted = values.key(key)
    except ValueError as error:
        raise ValueError(f"A key {error}.") from None
    result = Cancellation([], [])
    for database in [using] if using else databases.all_databases():
        if awaited := databases.awaited_by(database):  # some of the mail may not be written yet
            databases.after_commits(awaited, partial(cancel, key, using=database, by=by, note=note))
        mails = EmailAttempt.objects.using(database)
        for attempt in mails.filter(key=wanted).exclude(state__in=UNSENT_STATES).order_by("pk"):
            if attempt.key != wanted:
                continue  # MySQL compares without regard to case
            try:
                # Not if it is plainly too late: the caller's lock would hold up the worker.
                if not decisions.cancel.objection(attempt):
                    attempt = decisions.cancel(attempt, by=by, note=note)
            except DecisionRefused:
                attempt = mails.filter(pk=attempt.pk).first() or attempt
            (result.cancelled if attempt.state in UNSENT_STATES else result.too_late).append(
                attempt
            )
    return result


def resend(attempt: EmailAttempt | UUID | str, *, by: object = "", note: str = "") -> EmailAttempt:
    """Send a mail again, to the recipients who are not known to have it. Returns the new mail.

    A mail has one resend at most, so a second call returns the same one. Raises DecisionRefused.
    """
    original = attempt if isinstance(attempt, EmailAttempt) else databases.find(attempt)
    if original is None:
        raise DecisionRefused(f"There is no mail with the id {attempt!r}.")
    try:
        decide(decisions.resend, original, by=by, note=note)
    except DecisionRefused:
        if not original.find_successor():
            raise
    successor = original.find_successor()
    assert successor is not None
    return successor


def set_paused(transport: str, paused: bool, *, by: object) -> None:
    transport_state.set_fields(
        transport, paused=paused, paused_by=one_line(by, 255) if paused else ""
    )
    if not paused:
        wake.after_commit(("deliver", transport), databases.home())


def decide(
    decision: decisions.Decision, attempt: EmailAttempt, *, by: object, note: str
) -> EmailAttempt:
    """Make a decision, and wake the worker that it gives work to."""
    decided = decision(attempt, by=by, note=note)
    wake.for_mail([decided.find_successor() or decided])
    return decided
