"""Which database a mail was queued in, so that a copy of it sends nothing again.

Only PostgreSQL can tell. A restored dump gives the table a new OID, a template copy has a new
database OID, and another server has another system identifier. A standby shares all three.
"""

import math
import time
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db import connections
from django.db.models import BooleanField
from django.db.models.expressions import RawSQL

from ..models import EmailAttempt
from ..models.attempt import EmailAttemptQuerySet

# Behind a pooler such as PgBouncer, one connection can come to lead to another database.
_READ_EVERY = 10
_TABLE_OID = f"'{EmailAttempt._meta.db_table}'::regclass::oid"


class _Identity(NamedTuple):
    table: int = 0
    database: int = 0
    server: str = ""
    """Empty on a host that does not let us read it."""
    read_at: float = -math.inf


_by_connection: WeakKeyDictionary[Any, _Identity] = WeakKeyDictionary()


def stamp(database: str) -> str:
    """The `origin` of mail that is queued in this database."""
    here = _identity(database)
    return f"{here.table}:{here.database}:{here.server}" if here else ""


def forget() -> None:
    """For a process that has itself dropped and created the table, as migrations can."""
    _by_connection.clear()


def local(database: str) -> EmailAttemptQuerySet:
    """The mail that this database may send, replay and expire."""
    mails = EmailAttempt.objects.using(database)
    return mails.filter(_is_local(database)) if _identity(database) else mails


def foreign(database: str) -> EmailAttemptQuerySet:
    """The mail that was queued in another database, whether settled or not."""
    mails = EmailAttempt.objects.using(database)
    return mails.exclude(_is_local(database)) if _identity(database) else mails.none()


def held(database: str) -> EmailAttemptQuerySet:
    """The mail that waits for `reconcile_emails --moved` or `--restored`."""
    return foreign(database).unsettled()


def is_held(attempt: EmailAttempt) -> bool:
    if attempt.settled_at or attempt.origin in ("", stamp(attempt.database)):
        return False
    return foreign(attempt.database).filter(pk=attempt.pk).exists()


def local_condition(database: str) -> str:
    """SQL that is true of local mail. It holds only numbers that PostgreSQL gave us."""
    if not (here := _identity(database)):
        return "TRUE"
    # The statement itself looks the table up: a dump may be restored under an open connection.
    prefix = f"{_TABLE_OID} || ':{here.database}:'"
    if not here.server:
        return f"(origin = '' OR starts_with(origin, {prefix}))"
    return f"origin IN ('', {prefix}, {prefix} || '{here.server}')"


def _is_local(database: str) -> RawSQL:
    return RawSQL(local_condition(database), [], BooleanField())


def _identity(database: str) -> _Identity | None:
    connection = connections[database]
    if connection.vendor != "postgresql":
        return None
    if connection.connection is None:
        connection.ensure_connection()
    known = _by_connection.get(connection.connection, _Identity())
    if not 0 <= time.monotonic() - known.read_at < _READ_EVERY:
        # On the driver's own cursor, or it would show at random in a project's query counts.
        connection.close_if_health_check_failed()
        connection.ensure_connection()
        with connection.wrap_database_errors, connection.connection.cursor() as cursor:
            known = _by_connection[connection.connection] = _read_identity(cursor)
    return known


def _read_identity(cursor: Any) -> _Identity:
    # Asking first, since an error would abort the caller's transaction.
    cursor.execute(
        f"SELECT {_TABLE_OID}, oid,"
        " has_function_privilege(to_regprocedure('pg_control_system()'), 'EXECUTE')"
        " FROM pg_database WHERE datname = current_database()"
    )
    table, database, may_read_server = cursor.fetchone()
    server = ""
    if may_read_server:
        cursor.execute("SELECT system_identifier FROM pg_control_system()")
        server = str(int(cursor.fetchone()[0]))
    return _Identity(int(table), int(database), server, time.monotonic())
