import logging
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from uuid import UUID

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import (
    InterfaceError,
    InternalError,
    OperationalError,
    connections,
    router,
    transaction,
)
from django.db.backends.base.base import BaseDatabaseWrapper

from ..django_internals import is_test_case_block
from ..logs import log_failure
from ..models import EmailAttempt, OutboxDatabase

# InternalError is what PostgreSQL raises while it is read-only, in a failover.
PASSING_ERRORS = (OperationalError, InterfaceError, InternalError)
_LOG_EVERY = 30


_down_until: dict[str, float] = {}
_logged_until: dict[str | None, float] = {}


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
    return [*table.in_bulk(wanted).values() for table in tables]


def in_transaction(connection: BaseDatabaseWrapper) -> bool:
    """The transaction in which Django's TestCase wraps a test does not count."""
    if connection.in_atomic_block:
        return not all(map(is_test_case_block, connection.atomic_blocks))
    return connection.connection is not None and not connection.autocommit


def open_transactions() -> list[str]:
    return [c.alias for c in connections.all(initialized_only=True) if in_transaction(c)]


def awaited_by(database: str) -> list[str]:
    """Mail cannot join a transaction on another database, so it waits for that one to commit."""
    in_progress = open_transactions()
    return [] if database in in_progress else in_progress


def in_each[Result](
    action: Callable[[str], Result], skip: Collection[str] = (), only: Collection[str] | None = None
) -> list[Result]:
    """Do it in each database. One that is down holds up no other, unless it is home."""
    results = []
    for alias in all_databases() if only is None else only:
        if alias in skip or (began := time.monotonic()) < _down_until.get(alias, 0):
            continue
        try:
            results.append(action(alias))
        except PASSING_ERRORS as error:
            if alias == home():
                raise
            recover_from(error, alias)
            # One that takes long to fail, as behind a firewall, is tried the more rarely.
            _down_until[alias] = time.monotonic() + 20 * (time.monotonic() - began)
    return results


def recover_from(error: Exception, alias: str | None = None) -> None:
    """Have the next call reconnect: even a connection that works may lead to a demoted primary."""
    if time.monotonic() >= _logged_until.get(alias, 0):
        _logged_until[alias] = time.monotonic() + _LOG_EVERY
        log_failure("A database call, which will be repeated,", error, logging.WARNING)
    for connection in connections.all(initialized_only=True):
        if alias in (None, connection.alias) and not connection.in_atomic_block:
            with suppress(DatabaseError):  # MySQL's driver objects if it is closed already
                connection.close()


def after_commits(aliases: list[str], action: Callable[[], object]) -> None:
    if aliases:
        transaction.on_commit(partial(after_commits, aliases[1:], action), using=aliases[0])
    else:
        action()
