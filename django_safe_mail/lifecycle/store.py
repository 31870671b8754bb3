"""The only writer of `state`: a conditional UPDATE and its event, in one transaction."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

from django.db import connections, transaction
from django.db.models import F, QuerySet

from ..announcements import announce
from ..models import EmailAttempt, Event, EventKind, SearchTerm
from ..models.attempt import UNSENT_STATES
from ..storage import clock, contents, sql
from . import keys
from .changes import Change

Rule = Callable[[EmailAttempt], Change | None]


def write(changes: Sequence[Change]) -> list[Change]:
    """Apply changes to mail in one database. Returns those that held, for `announce`."""
    if not changes:
        return []
    assert len({change.attempt.pk for change in changes}) == len(changes)  # winners go by id
    database = changes[0].attempt.database
    connection = connections[database]
    if connection.vendor == "sqlite" and not connection.in_atomic_block:
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA synchronous = FULL")  # a claim must survive a power cut

    updates = [sql.encode(id=c.attempt.pk, version=c.attempt.version, **c.fields) for c in changes]
    events = [event_row(c.attempt.pk, c.kind, c.detail, c.actor, c.at, c.after) for c in changes]
    terms = [*term_rows(c.attempt.pk, _new_terms(c)) for c in changes]
    alone = connection.vendor == "postgresql" and not any(map(_has_consequences, changes))
    with nullcontext() if alone else transaction.atomic(database):
        ids = sql.swap(connection, updates, events, terms)
        won = [change for change in changes if change.attempt.pk.hex in ids]
        _carry_out_consequences(database, won)
    for change in won:
        change.attempt.version += 1
        for name, value in change.fields.items():
            setattr(change.attempt, name, value)
    return won


def commit(changes: Sequence[Change]) -> list[Change]:
    if won := write(changes):
        transaction.on_commit(partial(announce, won), using=won[0].attempt.database)
    return won


def revise(attempt: EmailAttempt, rule: Rule, *, announces: bool = True) -> Change | None:
    """Apply a rule to the mail as it is now, waiting for anyone who is changing it."""
    current = EmailAttempt.objects.using(attempt.database).filter(pk=attempt.pk)
    # On SQLite a transaction that reads first cannot wait for its turn to write.
    can_lock = connections[attempt.database].features.has_select_for_update
    while True:
        with transaction.atomic(attempt.database) if can_lock else nullcontext():
            fresh = next(iter(current.select_for_update()), None)
            change = rule(fresh) if fresh else None
            if change is None or (commit if announces else write)([change]):
                return change


def lock(mails: QuerySet[EmailAttempt]) -> QuerySet[EmailAttempt]:
    """Once what this returns is read, nobody else changes these mails until the commit."""
    if not connections[mails.db].features.has_select_for_update:
        # SQLite has one lock, and a transaction that has read first cannot wait for it.
        EmailAttempt.objects.using(mails.db).filter(pk=UUID(int=0)).update(version=F("version"))
    return mails.select_for_update().order_by("pk")


def note(attempt: EmailAttempt, kind: EventKind, actor: str, **detail: Any) -> None:
    """Add to a mail's history without changing the mail."""
    row = event_row(attempt.pk, kind, detail, actor, clock.now())
    sql.insert(connections[attempt.database], Event, [row])


def event_row(
    attempt_id: UUID,
    kind: EventKind,
    detail: dict[str, Any],
    actor: str,
    at: datetime,
    state: str = "",
) -> sql.Row:
    return sql.encode(
        attempt_id=attempt_id, at=at, kind=kind, state=state, actor=actor, detail=detail
    )


def term_rows(attempt_id: UUID, texts: Iterable[str]) -> list[sql.Row]:
    spelled = {SearchTerm.spell(text) for text in texts} - {""}
    return [{"attempt_id": attempt_id.hex, "text": text} for text in spelled]


def _new_terms(change: Change) -> set[str]:
    if "recipients" not in change.fields:
        return set()
    new, old = (
        {text for recipient in recipients for text in (recipient.address, recipient.provider_id)}
        for recipients in (change.fields["recipients"], change.attempt.recipients)
    )
    return new - old | {change.fields.get("message_id", "")}


def _frees_key(change: Change) -> bool:
    return bool(change.attempt.key) and change.settles and change.after in UNSENT_STATES


def _erases_content(change: Change) -> bool:
    return change.fields.get("has_content") is False


def _has_consequences(change: Change) -> bool:
    return bool(change.also) or _frees_key(change) or _erases_content(change)


def _carry_out_consequences(database: str, won: list[Change]) -> None:
    for change in won:
        if change.also:
            change.also()
    if ids := [change.attempt.pk for change in won if _frees_key(change)]:
        keys.free(database, ids)
    if ids := [change.attempt.pk for change in won if _erases_content(change)]:
        contents.erase(database, ids)
