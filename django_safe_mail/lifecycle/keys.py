"""Business keys. A primary key decides who was first, and losing is never an error."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple
from uuid import UUID

from django.db import IntegrityError, connections, transaction

from ..models import EmailAttempt, UsedKey
from ..storage import sql

_AT_ONCE = 500
_NOBODY = UUID(int=0)


class Key(NamedTuple):
    digest: str
    attempt_id: UUID
    content_digest: str


def digest(key: str, scope: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps([key, *scope]).encode()).hexdigest()


def digest_for(key: str, addresses: Iterable[str]) -> str:
    return digest(key, sorted(address.lower() for address in addresses))


def states_under(key: str, database: str) -> dict[UUID, str]:
    """The state of each mail that has exactly this key, in the order of their ids."""
    mails = EmailAttempt.objects.using(database).filter(key=key).order_by("pk")
    # MySQL compares without regard to case or accents.
    return {pk: state for pk, state, its in mails.values_list("pk", "state", "key") if its == key}


def reserve(database: str, wanted: Sequence[Key]) -> dict[str, Key]:
    """Take the keys that are free, in a transaction. Returns who holds each key afterwards."""
    first_askers = {key.digest: key for key in reversed(wanted)}
    keys = sorted(first_askers.values())  # one order for all, so that no two batches deadlock
    held: dict[str, Key] = {}
    if connections[database].vendor == "mysql":
        return {key.digest: _reserve_in_turn(database, key) for key in keys}
    for batch in batched(keys, _AT_ONCE):
        held |= _reserve(database, batch)
    return held


def free(database: str, attempt_ids: Sequence[UUID]) -> None:
    UsedKey.objects.using(database).filter(attempt_id__in=attempt_ids).delete()


def _reserve(database: str, keys: Sequence[Key], tries: int = 2) -> dict[str, Key]:
    try:
        with transaction.atomic(database):
            sql.insert(connections[database], UsedKey, [sql.encode(**k._asdict()) for k in keys])
        return {key.digest: key for key in keys}
    except IntegrityError:
        held = holders(database, keys)
    rest = [key for key in keys if key.digest not in held]
    if held:
        return held | (_reserve(database, rest) if rest else {})
    # The holder has just let go, or committed after this transaction took its snapshot.
    if len(keys) > 1:
        return {key.digest: _reserve(database, [key])[key.digest] for key in keys}
    if tries > 1:
        return _reserve(database, keys, tries - 1)
    return {keys[0].digest: keys[0]._replace(attempt_id=_NOBODY)}


def _reserve_in_turn(database: str, key: Key) -> Key:
    """When InnoDB has two waiting for one key and its holder rolls back, they deadlock."""
    if held := holders(database, [key]):
        return held[key.digest]
    with connections[database].cursor() as cursor:
        cursor.execute("SELECT GET_LOCK(%s, @@innodb_lock_wait_timeout)", [key.digest])
        try:
            return _reserve(database, [key])[key.digest]
        finally:
            cursor.execute("SELECT RELEASE_LOCK(%s)", [key.digest])


def holders(database: str, keys: Sequence[Key]) -> dict[str, Key]:
    rows = UsedKey.objects.using(database).filter(digest__in=[key.digest for key in keys])
    return {row[0]: Key(*row) for row in rows.values_list(*Key._fields)}
