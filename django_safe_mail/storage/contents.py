import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from uuid import UUID

from django.db import connections

from ..message.frozen import FrozenMessage
from ..models import Content, EmailAttempt
from . import sql

_SLICE = 256 * 1024
_COMPRESSED_UP_TO = 100 * 1024
_BYTES_AT_ONCE = 8 * 2**20


def save(database: str, packed_by_id: Iterable[tuple[UUID, bytes]]) -> None:
    sql.insert(connections[database], Content, slice_rows(packed_by_id))


def slice_rows(packed_by_id: Iterable[tuple[UUID, bytes]]) -> list[sql.Row]:
    return [
        {"attempt_id": attempt_id.hex, "position": position, "data": data}
        for attempt_id, packed in packed_by_id
        for position, data in enumerate(_split(packed))
    ]


def _split(packed: bytes) -> list[bytes]:
    # Text shrinks for less than the database would spend on it. Attachments do not.
    stream = zlib.compress(packed, 1 if len(packed) <= _COMPRESSED_UP_TO else 0)
    return [stream[start : start + _SLICE] for start in range(0, len(stream), _SLICE)]


def _join(slices: Iterable[bytes | memoryview]) -> bytes:
    stream = b"".join(slices)
    try:
        return zlib.decompress(stream, bufsize=len(stream))
    except zlib.error:
        return b""


def load(database: str, ids: Sequence[UUID]) -> dict[UUID, bytes]:
    """Content that is erased or damaged comes back empty."""
    mine = Content.objects.using(database).filter(attempt_id__in=ids)
    rows = sql.fetch_binary(mine.values_list("attempt_id", "position", "data")) if ids else []
    slices = defaultdict(list)
    for attempt_id, _, data in sorted(rows, key=itemgetter(1)):
        slices[attempt_id].append(data)
    return {attempt_id: _join(slices.pop(attempt_id, ())) for attempt_id in ids}


def load_in_groups(mails: Sequence[EmailAttempt]) -> Iterator[list[tuple[EmailAttempt, bytes]]]:
    """Mails of one database with their content, as many at a time as fit in a little memory."""
    group: list[EmailAttempt] = []
    size = 0
    for mail in mails:
        group.append(mail)
        size += mail.size
        if size >= _BYTES_AT_ONCE or mail is mails[-1]:
            packed = load(mail.database, [each.pk for each in group])
            yield [(each, packed[each.pk]) for each in group]
            group, size = [], 0


def load_one(attempt: EmailAttempt) -> bytes:
    return load(attempt.database, [attempt.pk])[attempt.pk]


def message_of(attempt: EmailAttempt) -> FrozenMessage | None:
    """None if it is erased, damaged or not built yet."""
    try:
        return FrozenMessage.unpack(load_one(attempt), attempt.sha256)
    except ValueError:
        return None


def erase(database: str, ids: Sequence[UUID]) -> None:
    Content.objects.using(database).filter(attempt_id__in=ids).delete()
