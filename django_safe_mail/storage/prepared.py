"""Prepared statements on PostgreSQL, where planning a claim takes as long as making it."""

import hashlib
import time
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from django.db import Error as DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper

# A plan that was made for a small table scans it whole, however it has grown since.
_PLAN_AGAIN_AFTER = 5
_NOT_HERE = ("26", "42", "0A")
"""The classes of SQLSTATE for a statement that is missing, there already, or not supported."""

_prepared_at: WeakKeyDictionary[Any, dict[str, float]] = WeakKeyDictionary()
_may_change_session: dict[str, bool] = {}


def fetch(connection: BaseDatabaseWrapper, statement: str, values: list[str]) -> list[Any]:
    with connection.cursor() as cursor:
        if _may_prepare(connection, cursor):
            try:
                name = _prepare(
                    cursor, statement, _prepared_at.setdefault(connection.connection, {})
                )
                cursor.execute(f"EXECUTE {name} ({','.join(['%s'] * len(values))})", values)
                return list(cursor.fetchall())
            except DatabaseError as error:
                diagnosis = getattr(error.__cause__, "diag", None)
                if not (diagnosis and str(diagnosis.sqlstate).startswith(_NOT_HERE)):
                    raise
                # Its session was reset, as by a pool's DISCARD ALL. The statement did not run.
                _may_change_session[connection.alias] = True
        cursor.execute(statement, values)
        return list(cursor.fetchall())


def _may_prepare(connection: BaseDatabaseWrapper, cursor: Any) -> bool:
    if not connection.get_autocommit():
        return False  # a missing statement would abort the transaction
    if connection.settings_dict["OPTIONS"].get("server_side_binding"):
        return False  # EXECUTE takes no bound parameters
    if connection.alias not in _may_change_session:
        # PgBouncer can give each statement to another session, and greets with an id of its own.
        cursor.execute("SELECT pg_backend_pid() <> %s", [connection.connection.info.backend_pid])
        _may_change_session[connection.alias] = cursor.fetchone()[0]
    return not _may_change_session[connection.alias]


def _prepare(cursor: Any, statement: str, prepared_at: dict[str, float]) -> str:
    name, numbered = _named(statement)
    if name in prepared_at and time.monotonic() - prepared_at[name] > _PLAN_AGAIN_AFTER:
        del prepared_at[name]
        cursor.execute(f"DEALLOCATE {name}")
    if name not in prepared_at:
        cursor.execute(f"PREPARE {name} AS {numbered}")
        prepared_at[name] = time.monotonic()
    return name


@lru_cache(maxsize=256)
def _named(statement: str) -> tuple[str, str]:
    """The name follows from the text, so that no session can know it as another statement."""
    numbers = tuple(f"${n + 1}" for n in range(statement.count("%s")))
    return f"safe_mail_{hashlib.sha256(statement.encode()).hexdigest()[:16]}", statement % numbers
