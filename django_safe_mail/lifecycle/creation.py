"""New mail."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from django.db import Error as DatabaseError
from django.db import connections, transaction

from .. import signals
from ..announcements import announce_new
from ..conf import get_conf
from ..logs import log_failure, logger
from ..message.frozen import FrozenMessage
from ..models import Content, EmailAttempt, Event, EventKind, Recipient, SearchTerm
from ..storage import contents, origin, sql
from ..text import one_line
from . import keys, store

_LONGEST_WAIT = timedelta(days=3)
_DEFAULTS = {field.attname: field.get_default() for field in EmailAttempt._meta.concrete_fields}


class Draft(NamedTuple):
    attempt: EmailAttempt
    packed: bytes
    key: keys.Key | None = None


def new_attempt(columns: dict[str, Any]) -> EmailAttempt:
    """`columns` must have the id. Positional arguments take a fifth of the time of keywords."""
    values: Any = {**_DEFAULTS, "attachments": [], **columns}.values()
    return EmailAttempt(*values)


def expiry(due_at: datetime, purpose: str, expires_after: timedelta | None = None) -> datetime:
    conf = get_conf()
    if lifetime := expires_after or conf.purpose(purpose).expires_after:
        return due_at + lifetime
    all_retries = sum(conf.retry_delays_for(purpose), timedelta()) * 1.5
    return due_at + max(_LONGEST_WAIT, all_retries)


def message_fields(message: FrozenMessage, *, sensitive: bool) -> dict[str, Any]:
    """What the state row says of its message. These outlast the content."""
    fields = message.fields
    return {
        "subject": "" if sensitive else one_line(fields.subject or "", 255),
        "sender": fields.sender[:255],
        "message_id": one_line(fields.message_id, 255),
        "recipients": tuple(Recipient(address) for address in fields.recipients),
        "attachments": [
            {
                "type": item["type"],
                "size": item["size"],
                "sha256": item["sha256"],
                "name": "" if sensitive else one_line(item["name"] or "", 255),
            }
            for item in fields.attachments
        ],
        "size": len(message.raw),
        "sha256": message.sha256,
    }


def admit(
    database: str, drafts: Sequence[Draft], *, keep_in_memory: bool = True
) -> tuple[list[EmailAttempt], list[EmailAttempt]]:
    """Call it in a transaction. Returns the new mail, and the holders of keys that were spent.

    Without `keep_in_memory`, as for a large batch, the rows are read back to be announced.
    """
    wanted = [draft.key for draft in drafts if draft.key]
    holders = keys.reserve(database, wanted) if wanted else {}
    fresh, duplicates = [], []
    for draft in drafts:
        if draft.key and (holder := holders[draft.key.digest]) != draft.key:
            duplicates.append((draft, holder))
        else:
            fresh.append(draft)
    queued = _insert(database, fresh)
    if keep_in_memory:
        transaction.on_commit(partial(announce_new, queued), using=database)
    else:
        ids = [attempt.pk for attempt in queued]
        transaction.on_commit(partial(_announce_stored, database, ids), using=database)
    return queued, suppress(database, duplicates)


def _announce_stored(database: str, ids: list[UUID]) -> None:
    if signals.queued.has_listeners(EmailAttempt) or logger.isEnabledFor(logging.INFO):
        try:
            announce_new(EmailAttempt.objects.using(database).filter(pk__in=ids))
        except DatabaseError as error:  # the mail is committed, so the caller must not try again
            log_failure("Announcing new mail", error)


def suppress(database: str, duplicates: Sequence[tuple[Draft, keys.Key]]) -> list[EmailAttempt]:
    if not duplicates:
        return []
    events = []
    for draft, holder in duplicates:
        differed = draft.key is not None and draft.key.content_digest != holder.content_digest
        detail, at = {"content_differed": differed}, draft.attempt.created_at
        events.append(store.event_row(holder.attempt_id, EventKind.SUPPRESSED, detail, "", at))
    sql.insert(connections[database], Event, events)
    earlier = EmailAttempt.objects.using(database).in_bulk([h.attempt_id for _, h in duplicates])
    return [earlier.get(holder.attempt_id, draft.attempt) for draft, holder in duplicates]


def _insert(database: str, drafts: Sequence[Draft]) -> list[EmailAttempt]:
    attempts = [draft.attempt for draft in drafts]
    terms, stamp = [], origin.stamp(database)
    for attempt in attempts:
        attempt.origin = stamp
        # Our own Message-ID spells out the mail's id, and so needs no term.
        foreign_id = "" if attempt.pk.hex in attempt.message_id else attempt.message_id
        terms += store.term_rows(attempt.pk, [*attempt.addresses(), foreign_id])
        attempt._state.db, attempt._state.adding = database, False
    slices = contents.slice_rows((draft.attempt.pk, draft.packed) for draft in drafts)
    sql.insert_together(
        connections[database], {EmailAttempt: _rows(attempts), SearchTerm: terms, Content: slices}
    )
    return attempts


def _rows(attempts: list[EmailAttempt]) -> list[sql.Row]:
    """Without the many columns that are NULL in every new mail."""
    values = [vars(attempt) for attempt in attempts]
    used = {name for row in values for name, value in row.items() if value is not None}
    columns = [name for name in _DEFAULTS if name in used]
    return [sql.encode(**{name: row[name] for name in columns}) for row in values]
