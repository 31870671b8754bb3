"""The database's clock, which all machines share. It is read now and then, not for each use."""

import math
import sys
import time
from datetime import UTC, datetime

from django.db import connections
from django.utils import timezone

from .databases import home

_READ_EVERY = 10
_SECONDS_SINCE_1970 = {
    "postgresql": "SELECT EXTRACT(EPOCH FROM clock_timestamp())",
    "mysql": "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) * 1e-6",
}

_read_at = -math.inf
_offset: float | None = None  # from time.monotonic(); None where the database is on this machine


def now() -> datetime:
    return datetime.fromtimestamp(seconds(), UTC)


def start_of_today() -> datetime:
    """In the current time zone."""
    return timezone.localtime(now()).replace(hour=0, minute=0, second=0, microsecond=0)


def seconds() -> float:
    if _is_set_by_test():
        return datetime.now(UTC).timestamp()
    if not 0 <= time.monotonic() - _read_at < _READ_EVERY:
        _read_clock()
    return time.time() if _offset is None else time.monotonic() + _offset


def _is_set_by_test() -> bool:
    """The database knows nothing of freezegun or time-machine."""
    if time.time.__module__ == "freezegun.api":
        return True
    time_machine = sys.modules.get("time_machine")
    return time_machine is not None and time_machine.escape_hatch.is_travelling()


def _read_clock() -> None:
    global _read_at, _offset
    connection = connections[home()]
    if query := _SECONDS_SINCE_1970.get(connection.vendor):
        connection.ensure_connection()
        # On the driver's own cursor, or it would show at random in a project's query counts.
        with connection.wrap_database_errors, connection.connection.cursor() as cursor:
            asked_at = time.monotonic()
            cursor.execute(query)
            _offset = float(cursor.fetchone()[0]) - asked_at
        _read_at = asked_at
    else:
        _read_at = time.monotonic()
