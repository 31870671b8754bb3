"""Decisions as the application's own code makes them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models.functions import Lower

from . import values
from .exceptions import DecisionRefused
from .lifecycle import decisions, keys, store
from .lifecycle.changes import Change
from .models import EmailAttempt
from .models.attempt import UNSENT_STATES, WAITING_STATES
from .runners import wake
from .storage import databases
from .text import one_line
from .worker import transport_state

_MOST_KEPT_WHOLE = 1000
_ALWAYS_KEPT = ("id", "state", "transport", "handoff_transport")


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
        with transaction.atomic(database):
            _cancel_in(database, wanted, by, note, result)
    return result


def _cancel_in(database: str, key: str, by: object, note: str, result: Cancellation) -> None:
    table = EmailAttempt.objects.using(database)
    # Workers pass over locked mail, so this one statement stops the flow. It leaves out mail that
    # is being sent, whose outcome would have to wait for the caller's commit.
    # Lower() keeps MariaDB from an index on the state, through which it would lock all queued mail.
    waiting = table.alias(unindexed=Lower("state")).filter(key=key, unindexed__in=WAITING_STATES)
    len(store.lock(waiting).values_list("version"))
    states = keys.states_under(key, database)
    ids = [pk for pk, state in states.items() if state not in UNSENT_STATES]
    for mails in in_batches(database, ids):
        made = decisions.cancel.apply(mails, by=by, note=note).made
        changes = {change.attempt.pk: change for change in made}
        for mail in mails:
            if change := changes.get(mail.pk):
                # The change stays in memory until the commit, so it too gets the light copy.
                kept = change.attempt = _keep(change.attempt, result)
            else:
                kept = _keep(mail, result)
            (result.cancelled if kept.state in UNSENT_STATES else result.too_late).append(kept)


def _keep(mail: EmailAttempt, result: Cancellation) -> EmailAttempt:
    """In a big mailing, a copy whose other fields are deferred, as by `QuerySet.only()`."""
    if len(result.cancelled) + len(result.too_late) < _MOST_KEPT_WHOLE:
        return mail
    kept = [getattr(mail, name) for name in _ALWAYS_KEPT]
    return EmailAttempt.from_db(mail.database, _ALWAYS_KEPT, kept)


def in_batches(database: str, ids: Sequence[UUID]) -> Iterator[list[EmailAttempt]]:
    """Those of the mails that exist, in the same order. Each batch is read as it is needed."""
    for wanted in batched(ids, decisions.BATCH):
        if found := EmailAttempt.objects.using(database).in_bulk(wanted):
            yield [found[pk] for pk in wanted if pk in found]


def resend(attempt: EmailAttempt | UUID | str, *, by: object = "", note: str = "") -> EmailAttempt:
    """Send a mail again, to the recipients who are not known to have it. Returns the new mail.

    A mail has one resend at most, so a second call returns the same one. Raises DecisionRefused.
    """
    original = attempt if isinstance(attempt, EmailAttempt) else databases.find(attempt)
    if original is None:
        raise DecisionRefused(f"There is no mail with the id {attempt!r}.")
    try:
        decisions.resend(original, by=by, note=note)
    except DecisionRefused:
        if not original.find_successor():
            raise
    successor = original.find_successor()
    assert successor is not None
    wake.for_mail([successor])
    return successor


def set_paused(transport: str, paused: bool, *, by: object) -> None:
    transport_state.set_fields(
        transport, paused=paused, paused_by=one_line(by, 255) if paused else ""
    )
    if not paused:
        wake.after_commit(("deliver", transport), databases.home())


def wake_for(made: Sequence[Change]) -> None:
    """Wake the workers that these decisions, all in one database, give work to."""
    mails = [change.attempt for change in made]
    if resent := [change.attempt.pk for change in made if "successor" in change.detail]:
        mails += EmailAttempt.objects.using(mails[0].database).filter(resend_of__in=resent)
    wake.for_mail(mails)
