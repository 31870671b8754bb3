"""A million rows, made by copying one real mail in SQL."""

import json
from datetime import datetime, timedelta
from typing import Any

from django.db import connection, transaction
from django.db.models import Model

from django_safe_mail.models import Content, EmailAttempt, Event, SearchTerm
from django_safe_mail.storage import clock

_DAY = timedelta(days=1)
_TIME = EmailAttempt._meta.get_field("created_at")


def add(sent: int, due: int, not_due: int) -> None:
    """The sent mail is spread over the last 60 days."""
    now, model = clock.now(), EmailAttempt.objects.earliest("created_at")
    times = [now - 60 * _DAY * ((sent - n) / sent) for n in range(sent)]
    times += [now] * due + [now + _DAY] * not_due
    with transaction.atomic(), connection.cursor() as cursor:
        id_type, time_type, json_type = (
            EmailAttempt._meta.get_field(name).db_type(connection)
            for name in ("id", "created_at", "recipients")
        )
        cursor.execute(
            f"CREATE TABLE seed (id {id_type}, at {time_type}, address text, json {json_type})"
        )
        rows = (_seed(n, at, "accepted" if n < sent else "waiting") for n, at in enumerate(times))
        cursor.executemany("INSERT INTO seed VALUES (%s, %s, %s, %s)", list(rows))

        start = f"'{_TIME.get_db_prep_value(now, connection)}'"
        source = f"{EmailAttempt._meta.db_table} model ON model.id = '{model.pk.hex}'"
        own = {"id": "seed.id", "recipients": "seed.json"}
        was_sent = dict.fromkeys(["handoff_started_at", "accepted_at", "settled_at"], "seed.at")
        was_sent |= {"created_at": "seed.at", "due_at": "NULL", "has_content": "FALSE"}
        _copy(cursor, EmailAttempt, f"{source} AND at < {start}", **own, **was_sent, state="'sent'")
        _copy(cursor, EmailAttempt, f"{source} AND at >= {start}", **own, due_at="seed.at")
        content = f"{Content._meta.db_table} model ON model.attempt_id = '{model.pk.hex}'"
        _copy(cursor, Content, f"{content} AND at >= {start}", attempt_id="seed.id")
        terms = SearchTerm._meta.db_table
        cursor.execute(f"INSERT INTO {terms} (attempt_id, text) SELECT id, address FROM seed")
        for kind, state in [("claimed", "claimed"), ("reported", "sent")]:
            cursor.execute(
                f"INSERT INTO {Event._meta.db_table} (attempt_id, at, kind, state, actor, detail)"
                f" SELECT id, at, '{kind}', '{state}', '', '{{}}' FROM seed WHERE at < {start}"
            )
        cursor.execute("DROP TABLE seed")
    _analyse()


def _seed(number: int, at: datetime, status: str) -> tuple[str, Any, str, str]:
    address = f"past{number}@example.com"
    unique = f"{number:012x}7000800000{number * 7919:010x}"
    recipients = json.dumps([{"address": address, "status": status}])
    return unique, _TIME.get_db_prep_value(at, connection), address, recipients


def _copy(cursor: Any, kind: type[Model], source: str, **own: str) -> None:
    quote = connection.ops.quote_name
    columns = [str(f.column) for f in kind._meta.concrete_fields if not f.auto_created]
    values = (own.get(column, f"model.{quote(column)}") for column in columns)
    cursor.execute(
        f"INSERT INTO {kind._meta.db_table} ({', '.join(map(quote, columns))})"
        f" SELECT {', '.join(values)} FROM seed JOIN {source}"
    )


def _analyse() -> None:
    """As the server would have, had the rows come over time."""
    statements = {
        "postgresql": ["VACUUM ANALYZE", "CHECKPOINT"],
        "mysql": [f"ANALYZE TABLE {EmailAttempt._meta.db_table}"],
    }
    with connection.cursor() as cursor:
        for statement in statements.get(connection.vendor, []):
            cursor.execute(statement)
