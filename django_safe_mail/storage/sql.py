"""The hand-written statements. On these paths the ORM would cost more than the database does."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet

from ..message.frozen import FORMAT_VERSION
from ..models import EmailAttempt, Event, EventKind, SearchTerm, State
from ..models.fields import StorableJSONEncoder, utc_text
from ..models.recipient import dump_recipients
from . import origin, prepared

Row = dict[str, Any]

_ENCODERS: dict[type, Callable[[Any], Any]] = {
    UUID: attrgetter("hex"),
    tuple: dump_recipients,
    State: str,
    EventKind: str,
}
_to_json = StorableJSONEncoder(separators=(",", ":"), check_circular=False).encode
_FOUR_BYTES_LONG = re.compile("[\U00010000-\U0010ffff]")
_TAKEN_AS_GIVEN = frozenset({type(None), bool, int, bytes})
_STATEMENT_BYTES = 256 * 1024
_STATEMENT_VALUES = 999  # SQLite's least limit
_ROWS_AS_JSON = 500

_ATTEMPTS = EmailAttempt._meta.db_table
_EVENTS = Event._meta.db_table
_TERMS = SearchTerm._meta.db_table


def encode(**values: Any) -> Row:
    """A row for `insert` or `swap`: it holds only times, bytes and what JSON can."""
    for name, value in values.items():
        if encoder := _ENCODERS.get(type(value)):
            values[name] = encoder(value)
    return values


def fetch_binary(rows: QuerySet[Any, Any]) -> list[Any]:
    """Django has PostgreSQL send bytes as hex, which is twice as long and slow to decode."""
    connection: Any = connections[rows.db]
    if connection.Database.__name__ != "psycopg":
        return list(rows)
    statement, values = rows.query.get_compiler(rows.db).as_sql()
    # Django's cursor opens and checks the connection, but cannot ask for binary results.
    with connection.cursor(), connection.wrap_database_errors:
        cursor = connection.Database.Cursor(connection.connection)
        return list(cursor.execute(statement, values, binary=True, prepare=False))


def insert(connection: BaseDatabaseWrapper, model: type[Model], rows: Sequence[Row]) -> None:
    if not rows:
        return
    columns = tuple(rows[0])
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql" and "data" not in columns:
            statement = _insert_from_json(model, columns)
            for start in range(0, len(rows), _ROWS_AS_JSON):
                cursor.execute(statement, [_to_json(rows[start : start + _ROWS_AS_JSON])])
            return
        into = f"INSERT INTO {model._meta.db_table} ({_quoted(connection.ops.quote_name, columns)})"
        placeholders = f"({','.join(['%s'] * len(columns))})"
        for batch in _batches([_parameters(connection, row.values()) for row in rows]):
            values = [*row for row in batch]
            cursor.execute(f"{into} VALUES {','.join([placeholders] * len(batch))}", values)


def insert_together(
    connection: BaseDatabaseWrapper, rows_by_model: dict[type[Model], Sequence[Row]]
) -> None:
    """On PostgreSQL, one statement for all the tables: a round trip costs more than a row."""
    tables = {model: rows for model, rows in rows_by_model.items() if rows}
    blob_size = sum(len(row.get("data", b"")) for rows in tables.values() for row in rows)
    if connection.vendor != "postgresql" or not 0 < blob_size <= _STATEMENT_BYTES:
        for model, rows in tables.items():
            insert(connection, model, rows)
        return
    steps, values = [], []
    for number, (model, rows) in enumerate(tables.items()):
        steps.append(f"step_{number} AS ({_insert_from_json(model, tuple(rows[0]))})")
        if "data" in rows[0]:
            values.append(_to_json([row | {"data": f"\\x{row['data'].hex()}"} for row in rows]))
        else:
            values.append(_to_json(rows))
    with connection.cursor() as cursor:
        cursor.execute(f"WITH {', '.join(steps)} SELECT", values)


@lru_cache(maxsize=64)
def _insert_from_json(model: type[Model], columns: tuple[str, ...]) -> str:
    """psycopg takes longer over many placeholders than PostgreSQL does over JSON."""
    table, names = model._meta.db_table, ",".join(f'"{column}"' for column in columns)
    source = f"json_populate_recordset(NULL::{table}, %s::json)"
    return f"INSERT INTO {table} ({names}) SELECT {names} FROM {source}"


def _parameters(connection: BaseDatabaseWrapper, values: Iterable[Any]) -> list[Any]:
    """For SQLite and MySQL, which take times and JSON as text."""
    as_given = _TAKEN_AS_GIVEN if connection.vendor == "mysql" else _TAKEN_AS_GIVEN | {str}
    return [v if type(v) in as_given else _parameter(connection, v) for v in values]


def _parameter(connection: BaseDatabaseWrapper, value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else _storable(connection, value)
    if isinstance(value, datetime):
        return utc_text(value)
    return _to_json(value) if isinstance(value, list | dict) else value


def _storable(connection: BaseDatabaseWrapper, text: str) -> str:
    """MySQL's utf8mb3 refuses emoji. The message keeps them: this is only what lists show."""
    if connection.vendor != "mysql" or not _FOUR_BYTES_LONG.search(text):
        return text
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT @@character_set_connection, @@character_set_client,"
            f" CHARSET((SELECT subject FROM {_ATTEMPTS} LIMIT 0))"
        )
        holds_all = set(cursor.fetchone()) == {"utf8mb4"}
    return text if holds_all else _FOUR_BYTES_LONG.sub("\ufffd", text)


@lru_cache(maxsize=64)
def _quoted(quote: Callable[[str], str], columns: tuple[str, ...]) -> str:
    return ",".join(map(quote, columns))


def _batches(rows: list[list[Any]]) -> Iterable[list[list[Any]]]:
    start = size = 0
    for index, row in enumerate(rows if len(rows) > 1 else ()):
        row_size = sum([len(value) for value in row if type(value) in (str, bytes, memoryview)])
        too_many = (index - start + 1) * len(row) > _STATEMENT_VALUES
        if index > start and (too_many or size + row_size > _STATEMENT_BYTES):
            yield rows[start:index]
            start, size = index, 0
        size += row_size
    yield rows[start:]


def anything_is_due(
    connection: BaseDatabaseWrapper, transports: Collection[str], now: datetime
) -> bool:
    """Whether mail is due to be built, or to be sent by one of these transports."""
    at = now if connection.vendor == "postgresql" else utc_text(now)
    usable = f"{origin.local_condition(connection.alias)} AND format_version <= {FORMAT_VERSION}"
    first = f"(SELECT due_at FROM {_ATTEMPTS} WHERE {usable} AND due_at <= %s AND state ="
    found = "ORDER BY due_at LIMIT 1) IS NOT NULL"
    tests = [f"{first} 'rendering' {found}"]
    tests += [f"{first} 'queued' AND transport = %s {found}"] * len(transports)
    with connection.cursor() as cursor:
        values = [at, *(value for name in transports for value in (at, name))]
        cursor.execute(f"SELECT {' OR '.join(tests)}", values)
        return bool(cursor.fetchone()[0])


def swap(
    connection: BaseDatabaseWrapper, updates: list[Row], events: list[Row], terms: list[Row]
) -> set[str]:
    """Apply each update whose row still has its `version`, with that row's event and terms.

    Returns the ids of those rows. A row that someone has locked is passed over, so that a
    worker never waits for a caller's transaction. Except on PostgreSQL, where this is a single
    statement, it must run inside a transaction.
    """
    if connection.vendor == "postgresql":
        return _swap_at_once(connection, updates, events, terms)
    quote, won = connection.ops.quote_name, set()
    with connection.cursor() as cursor:
        ids = {update["id"] for update in updates}
        if connection.features.has_select_for_update_skip_locked:
            among = ",".join(["%s"] * len(ids))
            # If they are most of the table, MariaDB would scan another index and lock all its rows.
            table = f"{_ATTEMPTS} FORCE INDEX (PRIMARY)"
            query = f"SELECT id FROM {table} WHERE id IN ({among}) FOR UPDATE SKIP LOCKED"
            cursor.execute(query, list(ids))
            ids = {str(found).replace("-", "") for (found,) in cursor.fetchall()}
        for update in (update for update in updates if update["id"] in ids):
            values = {
                name: value for name, value in update.items() if name not in ("id", "version")
            }
            assignments = "".join(f"{quote(name)} = %s, " for name in values)
            cursor.execute(
                f"UPDATE {_ATTEMPTS} SET {assignments}version = version + 1"
                " WHERE id = %s AND version = %s",
                [*_parameters(connection, values.values()), update["id"], update["version"]],
            )
            if cursor.rowcount == 1:
                won.add(update["id"])
    insert(connection, Event, [event for event in events if event["attempt_id"] in won])
    insert(connection, SearchTerm, [term for term in terms if term["attempt_id"] in won])
    return won


def _swap_at_once(
    connection: BaseDatabaseWrapper, updates: list[Row], events: list[Row], terms: list[Row]
) -> set[str]:
    columns = frozenset().union(*updates) - {"id", "version"}
    ids = "{" + ",".join(update["id"] for update in updates) + "}"
    values = [_to_json(updates), ids, _to_json(events), _to_json(terms)]
    return {row[0].hex for row in prepared.fetch(connection, _swap_statement(columns), values)}


@lru_cache(maxsize=256)
def _swap_statement(columns: frozenset[str]) -> str:
    names = "".join(f'"{name}", ' for name in sorted(columns))
    # The ids are behind a SELECT of their own. If PostgreSQL could count them, it would find a new
    # plan for two rows cheaper than the prepared one for ten, and so plan each statement anew.
    # The last SELECT makes this commit durable, even where the project has turned that off.
    return f"""
        WITH won AS (
            UPDATE {_ATTEMPTS} mail
            SET ({names}version) = (
                SELECT {names}version + 1 FROM json_populate_record(mail, given)
            )
            FROM json_array_elements(%s::json) given
            WHERE mail.id = (given->>'id')::uuid AND mail.version = (given->>'version')::integer
            AND mail.id = ANY(ARRAY(
                SELECT id FROM {_ATTEMPTS} WHERE id = ANY((SELECT %s::uuid[])::uuid[])
                FOR UPDATE SKIP LOCKED
            ))
            RETURNING mail.id
        ), events AS (
            INSERT INTO {_EVENTS} (attempt_id, at, kind, state, actor, detail)
            SELECT attempt_id, at, kind, state, actor, detail
            FROM json_populate_recordset(NULL::{_EVENTS}, %s::json)
            WHERE attempt_id = ANY(ARRAY(SELECT id FROM won))
        ), terms AS (
            INSERT INTO {_TERMS} (attempt_id, text)
            SELECT attempt_id, text FROM json_populate_recordset(NULL::{_TERMS}, %s::json)
            WHERE attempt_id = ANY(ARRAY(SELECT id FROM won))
        )
        SELECT id, CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', true) END
        FROM won
    """
