"""Removing what is held: by age, and about one address."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import F

from ..message.addresses import canonical
from ..models import BlockCause, EmailAttempt, Event, EventKind, SearchTerm, State, Status
from ..models.attempt import UNSENT_STATES
from ..storage import clock, contents
from ..storage.databases import all_databases
from ..text import addresses_in
from . import blocks, store
from .changes import Change, change, close
from .provider_checks import is_being_replayed

_BATCH = 500
_MAY_BE_UNBUILT = (State.RENDERING, State.UNCERTAIN, State.DISMISSED, *UNSENT_STATES)


class Erasure(NamedTuple):
    erased: int
    pending: list[EmailAttempt]
    """Being sent, still open for other recipients, or not built yet. Call again later."""


class _Unbuilt(NamedTuple):
    attempt: EmailAttempt
    named: set[str]
    """The addresses among its builder's arguments."""
    is_mentioned: bool
    """Its key or its history, such as a builder's error, has the address that is being erased."""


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
    wanted = blocks.read_address(address)
    blocks.forget(wanted)
    found: dict[UUID, EmailAttempt] = {}
    undecided: dict[UUID, EmailAttempt] = {}
    unbuilt = [*_unbuilt(database, wanted) for database in all_databases()]
    _keep_out_once_built(wanted, [mail.attempt for mail in unbuilt if not mail.attempt.settled_at])
    for attempt, named, is_mentioned in unbuilt:
        if named == {wanted}:
            store.revise(attempt, _cancel_unbuilt)
        if wanted in named or (is_mentioned and attempt.settled_at):
            found[attempt.pk] = attempt
        elif not named and not attempt.settled_at:
            undecided[attempt.pk] = attempt  # its builder takes a primary key, say
    # Built mail comes second, so that mail which a worker builds meanwhile is not missed.
    for database in all_databases():
        for attempt in list(EmailAttempt.objects.using(database).to(wanted).distinct()):
            stopped = store.revise(attempt, partial(_stop_sending, wanted))
            found[attempt.pk] = stopped.attempt if stopped else attempt
    still_open = [a for a in found.values() if not store.revise(a, partial(_forget, wanted))]
    pending = [*still_open, *(a for a in undecided.values() if a.pk not in found)]
    return Erasure(len(found) - len(still_open), pending)


def _unbuilt(database: str, address: str) -> Iterator[_Unbuilt]:
    """`send_later` mail has no recipients until it is built, so its arguments must tell."""
    table = EmailAttempt.objects.using(database)
    mails = list(table.filter(state__in=_MAY_BE_UNBUILT, sha256="").order_by("pk"))
    for batch in batched(mails, _BATCH):
        calls = contents.load(database, [attempt.pk for attempt in batch])
        history = Event.objects.using(database).filter(attempt__in=batch)
        quoted_in = {
            attempt_id
            for attempt_id, detail in history.values_list("attempt", "detail")
            if address in map(canonical, addresses_in(detail))
        }
        for attempt in batch:
            call = json.loads(calls[attempt.pk] or "{}")
            named = set(map(canonical, addresses_in(call.get("arguments"))))
            is_mentioned = attempt.pk in quoted_in or address in (attempt.key or "").lower()
            yield _Unbuilt(attempt, named, is_mentioned)


def _keep_out_once_built(address: str, waiting: Sequence[EmailAttempt]) -> None:
    """An entry of the block list that stops only the mail of today, and ends with it."""
    blocks.entries().filter(cause=BlockCause.ERASURE, until__lt=clock.now()).delete()
    if waiting:
        until = max(attempt.expires_at for attempt in waiting)
        blocks.add(address, BlockCause.ERASURE, until=until, show_address=False)


def _cancel_unbuilt(attempt: EmailAttempt) -> Change | None:
    if attempt.is_rendered or attempt.settled_at:
        return None
    if attempt.state == State.UNCERTAIN:  # restored from a backup
        return close(attempt, EventKind.DISMISSED, State.DISMISSED)
    return close(attempt, EventKind.CANCELLED, State.CANCELLED)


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
