"""Removing what is held: by age, and about one address."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import F

from ..message.addresses import canonical
from ..models import EmailAttempt, Event, EventKind, SearchTerm, State, Status
from ..storage import contents
from ..storage.databases import all_databases
from . import store
from .changes import Change, change, close
from .provider_checks import is_being_replayed


class Erasure(NamedTuple):
    erased: int
    pending: list[EmailAttempt]
    """Being sent right now, or still open for other recipients. Call again later."""


def erase_content(database: str, ids: Sequence[UUID]) -> None:
    with transaction.atomic(database):
        settled = EmailAttempt.objects.using(database).filter(pk__in=ids)
        settled.update(has_content=False, version=F("version") + 1)
        contents.erase(database, ids)


def delete_history(database: str, ids: Sequence[UUID]) -> None:
    EmailAttempt.objects.using(database).filter(pk__in=ids).only("pk").delete()


def erase_address(address: str) -> Erasure:
    """Erase the content, subject, key and history of all mail to an address, and send it no more.

    Each mail keeps its id, state and times, and the results of its other recipients.
    """
    wanted = canonical(address)
    if "@" not in wanted:
        raise ValueError(f"{address!r} is not an email address.")
    erased, pending = 0, []
    for database in all_databases():
        for attempt in list(EmailAttempt.objects.using(database).to(wanted).distinct()):
            stopped = store.revise(attempt, partial(_stop_sending, wanted))
            if store.revise(attempt, partial(_forget, wanted)):
                erased += 1
            else:
                pending.append(stopped.attempt if stopped else attempt)
    return Erasure(erased, pending)


def _stop_sending(address: str, attempt: EmailAttempt) -> Change | None:
    open_statuses = (Status.WAITING, Status.UNKNOWN)
    others = [a for a in attempt.addresses(*open_statuses) if a.lower() != address]
    if attempt.state not in (State.QUEUED, State.UNCERTAIN):
        return None
    is_queued = attempt.state == State.QUEUED
    if not others and is_queued:
        return close(attempt, EventKind.CANCELLED, State.CANCELLED)
    if not others and not is_being_replayed(attempt):
        return close(attempt, EventKind.DISMISSED, State.DISMISSED)
    recipients = tuple(
        r._replace(erasing=True, status=Status.UNSENT if r.status == Status.WAITING else r.status)
        if r.address.lower() == address
        else r
        for r in attempt.recipients
    )
    if recipients == attempt.recipients:
        return None
    kind = EventKind.CANCELLED if is_queued else EventKind.UNASKABLE
    return change(attempt, kind, recipients=recipients, fingerprint="")


def _forget(address: str, attempt: EmailAttempt) -> Change | None:
    if not attempt.settled_at:
        return None
    # Any reply may quote the address, and so may any of these labels.
    recipients = tuple(
        r._replace(address="(erased)", reply="", provider_id="")
        if r.address.lower() == address
        else r._replace(reply="")
        for r in attempt.recipients
    )
    labels = dict.fromkeys(["subject", "sender", "message_id", "about_type"], "")
    made = change(
        attempt,
        EventKind.ERASED,
        **labels,
        recipients=recipients,
        attachments=[],
        key=None,
        about_id=None,
        has_content=False,
        awaits_result=False,
    )

    def delete_traces() -> None:
        kept = {SearchTerm.spell(text) for r in recipients for text in (r.address, r.provider_id)}
        terms = SearchTerm.objects.using(attempt.database).filter(attempt=attempt.pk)
        terms.filter(pk__in=[term.pk for term in terms if term.text not in kept]).delete()
        history = Event.objects.using(attempt.database).filter(attempt=attempt.pk)
        history.exclude(kind=EventKind.ERASED).delete()

    made.also = delete_traces
    return made
