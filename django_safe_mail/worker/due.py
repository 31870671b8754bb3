"""Due mail, read ahead without changing it, and bounded in bytes."""

from collections import deque
from collections.abc import Collection, Iterable
from datetime import datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID, uuid4

from django.db import connections, transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Lower

from ..lifecycle import screening
from ..message.frozen import FORMAT_VERSION, FrozenMessage
from ..models import EmailAttempt, State
from ..storage import clock, contents, origin, sql
from ..storage.databases import in_each

ROWS_AHEAD = 250
_BYTES_AHEAD = 4 * 2**20
SENDING_ORDER = ("marketing", "-priority", "due_at")

Mails = QuerySet[EmailAttempt]


class Entry(NamedTuple):
    database: str
    id: UUID
    version: int
    marketing: bool
    priority: int
    due_at: datetime
    size: int


class Mail(NamedTuple):
    attempt: EmailAttempt
    message: FrozenMessage | None
    """None if what is stored cannot be read."""
    is_screened_out: bool
    """When it was read, some of its recipients had to be left out."""
    token: UUID
    """For its claim. Made then, its system call would let the senders hold up each write."""


def waiting(database: str, transport: str) -> Mails:
    """In sending order. Mail in a newer format is left for a newer worker."""
    queued = origin.local(database).filter(state=State.QUEUED, transport=transport)
    readable = queued.filter(format_version__lte=FORMAT_VERSION)
    return readable.alias(sender_key=Lower("sender")).order_by(*SENDING_ORDER)


def find(database: str, mails: Mails, limit: int) -> list[Entry]:
    rows = mails.filter(due_at__lte=clock.now()).values_list(*Entry._fields[1:])
    return [Entry(database, *row) for row in rows[:limit]]


def next_due_at(transport: str, after: datetime | None = None) -> datetime | None:
    def earliest(database: str) -> datetime | None:
        mails = waiting(database, transport).filter(Q(due_at__gt=after) if after else Q())
        # Not Min(), for which MariaDB reads the whole table.
        found: datetime | None = mails.order_by("due_at").values_list("due_at", flat=True).first()
        return found

    return min(filter(None, in_each(earliest)), default=None)


def anything_is_due(transports: Collection[str]) -> bool:
    """To be built, or to be sent by one of these. It is the one query of an idle worker."""
    return any(in_each(lambda db: sql.anything_is_due(connections[db], transports, clock.now())))


class DueMail:
    def __init__(self, transport: str) -> None:
        self._transport = transport
        self._entries: deque[Entry] = deque()
        self._loaded: dict[Entry, Mail | None] = {}
        self.has_more = False
        """The last read stopped short of all that was due."""
        self.lost: set[tuple[UUID, int]] = set()
        """The id and version of mail whose change was lost, perhaps to a caller's `cancel()`."""
        self._locked: set[tuple[UUID, int]] = set()

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, wanted: Q, share: tuple[int, int], skip: Collection[str] = ()) -> list[Entry]:
        """This worker's share of the `wanted` mail, from all databases but those to `skip`."""
        number, workers = share
        found = in_each(partial(self._read, wanted, SENDING_ORDER, ROWS_AHEAD * workers), skip)
        due = sorted(
            (*entries for entries in found),
            key=lambda entry: (entry.marketing, -entry.priority, entry.due_at),
        )
        self.has_more = len(due) >= ROWS_AHEAD * workers
        self.lost, self._locked = self._locked, set()
        # Each worker keeps to its own share while there is one, or all would want the same rows.
        return [entry for entry in due if entry.id.int % workers == number] or due

    def first_of(self, wanted: Q, order: tuple[str, ...], skip: Collection[str]) -> Entry | None:
        """Call it before `read()`, which forgets the `lost` mail that neither has found locked."""
        found = in_each(partial(self._read, wanted, order, 1), skip)
        return next((*entries for entries in found), None)

    def _read(self, wanted: Q, order: tuple[str, ...], limit: int, database: str) -> list[Entry]:
        mails = waiting(database, self._transport).filter(wanted).order_by(*order)
        entries = find(database, mails, limit)
        # A row that is unchanged, though a change to it was lost, is locked. Only then are rows
        # tested for locks, since that costs writes.
        locked = self.lost & {(entry.id, entry.version) for entry in entries}
        if locked and connections[database].features.has_select_for_update_skip_locked:
            self._locked |= locked
            with transaction.atomic(database):
                return find(database, mails.select_for_update(skip_locked=True), limit)
        return entries

    def replace(self, entries: Iterable[Entry] = ()) -> None:
        self._entries = deque(entries)
        self._loaded = {e: self._loaded[e] for e in self._entries if e in self._loaded}
        if sum(entry.size for entry in self._loaded) > 8 * _BYTES_AHEAD:
            self._loaded = {}  # large mail that more urgent mail has overtaken again and again

    def drop(self, ids: Collection[UUID]) -> None:
        self.replace([entry for entry in self._entries if entry.id not in ids])

    def drop_databases(self, databases: Collection[str]) -> None:
        self.replace([entry for entry in self._entries if entry.database not in databases])

    def first(self) -> Mail | None:
        """Mail that has changed since it was read is passed over."""
        while self._entries:
            self.load_ahead(1)
            if mail := self._loaded[self._entries[0]]:
                return mail
            self.pop()
            self.has_more = True
        return None

    def pop(self) -> None:
        del self._loaded[self._entries.popleft()]

    def load_ahead(self, count: int) -> None:
        """See to it that the first `count` mails are in memory, as far as their size allows."""
        if not self._entries or (len(self._loaded) >= count and self._entries[0] in self._loaded):
            return
        batch: list[Entry] = []
        size = 0
        for entry in self._entries:
            if size and (size + entry.size > _BYTES_AHEAD or len(batch) == ROWS_AHEAD):
                break
            size += entry.size or 1
            if entry not in self._loaded:
                batch.append(entry)
        if databases := {entry.database for entry in batch}:
            loaded: dict[Entry, Mail | None] = dict.fromkeys(batch)
            for found in in_each(partial(_load, batch), only=databases):
                loaded.update(found)
            self._loaded |= loaded


def _load(batch: list[Entry], database: str) -> dict[Entry, Mail]:
    entries = {entry.id: entry for entry in batch if entry.database == database}
    # Content first: if it was replaced or erased meanwhile, the version shows it.
    packed = contents.load(database, list(entries))
    rows = EmailAttempt.objects.using(database).filter(pk__in=entries)
    attempts = [attempt for attempt in rows if attempt.version == entries[attempt.pk].version]
    screened = screening.screen(attempts)
    return {
        entries[a.pk]: Mail(a, _unpack(packed.pop(a.pk), a.sha256), a.pk in screened, uuid4())
        for a in attempts
    }


def _unpack(packed: bytes, sha256: str) -> FrozenMessage | None:
    try:
        return FrozenMessage.unpack(packed, sha256)
    except ValueError:
        return None
