"""Due mail, read ahead without changing it."""

import time
from collections import deque
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.db.models import F, QuerySet

from ..lifecycle import clock, contents
from ..lifecycle.databases import all_databases
from ..message.frozen import FORM_VERSION, FrozenMessage
from ..models import EmailAttempt

_ROWS_AHEAD = 100
_BYTES_AHEAD = 4 * 2**20


class _Entry(NamedTuple):
    database: str
    id: UUID
    version: int
    priority: int
    due_at: datetime
    size: int


class Mail(NamedTuple):
    attempt: EmailAttempt
    message: FrozenMessage | None
    """None if what is stored cannot be read."""


def waiting(database: str, transport: str) -> QuerySet[EmailAttempt]:
    """In sending order. Mail in a newer form is left for a newer worker."""
    queued = EmailAttempt.objects.using(database).queued()
    return queued.filter(transport=transport, form__lte=FORM_VERSION).order_by(
        "-priority", "due_at"
    )


class Backlog:
    def __init__(self, transport: str) -> None:
        self._transport = transport
        self._due: deque[_Entry] = deque()
        self._loaded: dict[_Entry, Mail | None] = {}
        self.read_at = 0.0
        self.has_more = False
        """The last read stopped short of all that was due."""
        self.next_due_at: datetime | None = None
        """The time of the longest-waiting due mail that was read, or else of the next one."""

    def __len__(self) -> int:
        return len(self._due)

    def read(self, share: tuple[int, int] = (0, 1), rows: int = _ROWS_AHEAD) -> None:
        number, workers = share
        self.read_at, self.next_due_at = time.monotonic(), None
        due = [entry for alias in all_databases() for entry in self._read(alias, rows * workers)]
        due.sort(key=lambda entry: (-entry.priority, entry.due_at))
        self.has_more = len(due) >= rows * workers
        self.next_due_at = min((entry.due_at for entry in due), default=self.next_due_at)
        # Each worker keeps to its own share while there is one, or all would want the same rows.
        self._due = deque([entry for entry in due if entry.id.int % workers == number] or due)
        self._loaded = {entry: self._loaded[entry] for entry in self._due if entry in self._loaded}
        if sum(entry.size for entry in self._loaded) > 8 * _BYTES_AHEAD:
            self._loaded = {}  # mail that was overtaken again and again

    def _read(self, database: str, limit: int) -> list[_Entry]:
        """One priority after another, so that mail which is not due yet is never scanned."""
        now = clock.now()
        due: list[_Entry] = []
        rest = waiting(database, self._transport).values_list(*_Entry._fields[1:])
        level = rest
        while len(due) < limit:
            for row in level[: limit - len(due)]:
                if (entry := _Entry(database, *row)).due_at > now:
                    self.next_due_at = min(self.next_due_at or entry.due_at, entry.due_at)
                    level = rest.filter(priority__lt=entry.priority)
                    break
                due.append(entry)
            else:
                break
        return due

    def put_newest_first(self) -> None:
        """Where mail has met faults, the cause may lie in it and in those queued with it."""
        for database in all_databases():
            mails = waiting(database, self._transport)
            untried = mails.filter(tries=0, due_at__lte=clock.now())
            newest = untried.order_by("-priority", "-due_at").values_list(*_Entry._fields[1:])
            if mails.filter(tries__gt=F("retries")).exists() and (row := newest.first()):
                first = _Entry(database, *row)
                self._due = deque([first, *(entry for entry in self._due if entry != first)])
                return

    def next_size(self) -> int:
        return self._due[0].size

    def take(self) -> Mail | None:
        """The first mail, or None if it has changed since it was read."""
        self.load_ahead(1)
        return self._loaded.pop(self._due.popleft())

    def load_ahead(self, count: int) -> None:
        """See to it that the first `count` mails are in memory, as far as their size allows."""
        if len(self._loaded) >= count and self._due and self._due[0] in self._loaded:
            return
        batch: list[_Entry] = []
        size = 0
        for entry in self._due:
            if size and (size + entry.size > _BYTES_AHEAD or len(batch) == _ROWS_AHEAD):
                break
            size += entry.size or 1
            if entry not in self._loaded:
                batch.append(entry)
        for database in {entry.database for entry in batch}:
            self._load(database, [entry for entry in batch if entry.database == database])

    def _load(self, database: str, entries: list[_Entry]) -> None:
        ids = [entry.id for entry in entries]
        # Content first: if it was replaced or erased meanwhile, the version shows it.
        packed = contents.load(database, ids)
        attempts = EmailAttempt.objects.using(database).in_bulk(ids)
        for entry in entries:
            attempt, mail = attempts.get(entry.id), None
            if attempt and attempt.version == entry.version:
                try:
                    mail = Mail(attempt, FrozenMessage.unpack(packed.pop(entry.id), attempt.sha256))
                except ValueError:
                    mail = Mail(attempt, None)
            self._loaded[entry] = mail

    def forget(self) -> None:
        self._due.clear()
        self._loaded.clear()


def next_due_at(transport: str) -> datetime | None:
    backlog = Backlog(transport)
    backlog.read(rows=1)
    return backlog.next_due_at
