from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from uuid import UUID

from django.conf import settings
from django.db import connections, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ..models import EmailAttempt, OutboxDatabase


def home() -> str:
    return router.db_for_write(EmailAttempt)


def all_databases() -> list[str]:
    """Home, and each other database that has been given mail. So never a replica."""
    first = home()
    if len(settings.DATABASES) == 1:
        return [first]
    known = OutboxDatabase.objects.using(first).values_list("alias", flat=True)
    return [first, *sorted(set(known) & settings.DATABASES.keys() - {first})]


def register(alias: str) -> None:
    if alias not in all_databases():
        entry = OutboxDatabase(alias=alias)
        OutboxDatabase.objects.using(home()).bulk_create([entry], ignore_conflicts=True)


def find(attempt_id: object) -> EmailAttempt | None:
    return next(iter(find_all([attempt_id])), None)


def find_all(ids: Iterable[object]) -> list[EmailAttempt]:
    """From whichever database holds each. What is not an id finds nothing."""
    wanted = []
    for given in ids:
        with suppress(ValueError):
            wanted.append(UUID(str(given).strip()))
    tables = (EmailAttempt.objects.using(alias) for alias in all_databases())
    return [attempt for table in tables for attempt in table.in_bulk(wanted).values()]


def in_transaction(connection: BaseDatabaseWrapper) -> bool:
    """The transaction in which Django's TestCase wraps a test does not count."""
    if connection.in_atomic_block:
        return not all(
            getattr(block, "_from_testcase", False) for block in connection.atomic_blocks
        )
    return connection.connection is not None and not connection.autocommit


def open_transactions() -> list[str]:
    return [c.alias for c in connections.all(initialized_only=True) if in_transaction(c)]


def awaited_by(database: str) -> list[str]:
    """Mail cannot join a transaction on another database, so it waits for that one to commit."""
    in_progress = open_transactions()
    return [] if database in in_progress else in_progress


def after_commits(aliases: list[str], action: Callable[[], object]) -> None:
    if aliases:
        transaction.on_commit(partial(after_commits, aliases[1:], action), using=aliases[0])
    else:
        action()
