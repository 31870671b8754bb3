"""What migration 0002 does to the database: where each new column gets its value from."""

import json
from typing import Any, NamedTuple

from django.apps.registry import Apps
from django.db import router
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.exceptions import IrreversibleError

from ..storage import origin
from ._columns import Table

_APP = "django_safe_mail"
_TIME_FROM_MICROSECONDS = {
    "postgresql": "TIMESTAMPTZ 'epoch' + {0} * INTERVAL '1 microsecond'",
    "mysql": "TIMESTAMPADD(MICROSECOND, {0}, TIMESTAMP '1970-01-01 00:00:00.000000')",
    "sqlite": "datetime({0} / 1000000, 'unixepoch')"
    " || CASE WHEN {0} % 1000000 THEN printf('.%06d', {0} % 1000000) ELSE '' END",
}


class Plan(NamedTuple):
    times: dict[str, str]
    """By new column, the SQL for its microseconds. The first was a time column in 0001 too."""
    json: list[str]
    """The columns that held JSON as text."""
    others: dict[str, str]
    dropped: list[str]

    def values(self, vendor: str) -> dict[str, str]:
        cast = "::jsonb" if vendor == "postgresql" else ""
        as_time = _TIME_FROM_MICROSECONDS[vendor].format
        times = {name: as_time(count) if count else "NULL" for name, count in self.times.items()}
        return {name: name + cast for name in self.json} | times | self.others


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _mail_plan(stamp: str) -> Plan:
    was_marketing = "priority < -1000"  # it had 10,000 taken off, and callers give -1000 to 1000
    return Plan(
        times=_same("created_at", "expires_at", "handoff_started_at", "accepted_at")
        | _same("doubted_at", "replay_until", "settled_at")
        | {
            "due_at": "(CASE state WHEN 'claimed' THEN handoff_started_at"
            " WHEN 'uncertain' THEN NULL ELSE due_at END)",
            "claim_expires_at": "(CASE state WHEN 'claimed' THEN due_at END)",
            "check_at": "(CASE state WHEN 'uncertain' THEN due_at END)",
            "refused_at": "",
        },
        json=["recipients", "attachments"],
        others={
            "version": "old_version",
            "marketing": was_marketing,
            "priority": f"CASE WHEN {was_marketing} THEN priority + 10000 ELSE priority END",
            "build_token": "CASE WHEN state = 'rendering' THEN token END",
            "claim_token": "CASE WHEN tries > 0 THEN token END",
            "is_resend": "resend_of_id IS NOT NULL",
            "was_replayed": "replay_until IS NOT NULL",
            "handoff_transport": "CASE WHEN tries > 0 OR doubted_at IS NOT NULL"
            " THEN transport ELSE '' END",
            "has_doubt": """recipients LIKE '%"status":"unknown"%'""",
            "marked_sent_by": "NULL",
            "needs_own_transport": "FALSE",
            "origin": f"'{stamp}'",
        },
        dropped=["token", "old_version"],
    )


_EVENT_PLAN = Plan(times=_same("at"), json=["detail"], others={}, dropped=[])
_TRANSPORT_PLAN = Plan(
    times=_same("rate_used_until", "ask_again_at", "worker_seen_at", "swept_at")
    | {"wanted_until": "", "chain_again_at": "", "previous_sweep_at": ""},
    json=["alerted"],
    others={"leases": "'{}'", "breakers": "'{}'", "wake_ups": "'{}'"},
    dropped=["drained_at", "failures", "failing_since", "last_error", "retry_at"],
)


def forwards(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    database, vendor = editor.connection.alias, editor.connection.vendor
    if not router.allow_migrate_model(database, apps.get_model(_APP, "EmailAttempt")):
        return
    mails, events, transports, contents, blocks = (
        Table(editor, apps.get_model(_APP, name))
        for name in ("EmailAttempt", "Event", "TransportState", "Content", "BlockedAddress")
    )
    # Without `version`, neither release can read or change mail: a worker that was left running
    # must not send what is copied already as queued. It comes back when the last table is switched.
    if mails.holds_integers("created_at"):
        mails.rename("version", "old_version")
    mails.rename("form", "format_version")
    mails.rename("inquiries", "provider_checks")
    blocks.create()
    contents.add_indexes_and_constraints()
    contents.drop_index_on("attempt_id")
    origin.forget()
    plans = {
        transports: _TRANSPORT_PLAN,
        events: _EVENT_PLAN,
        mails: _mail_plan(origin.stamp(database)),
    }
    for table, plan in plans.items():
        if table.holds_integers(next(iter(plan.times))):
            values = plan.values(vendor)
            table.add_new_columns(list(values))
            table.fill(values, plan.json)
            if table is mails:
                _note_who_marked_as_sent(mails, events)
            table.switch_to_new_columns(list(values), plan.dropped)
        table.add_indexes_and_constraints()
        if vendor == "postgresql":  # or the first queries are planned without the new columns
            table.run(f"ANALYZE {table.name}")


def _note_who_marked_as_sent(mails: Table, events: Table) -> None:
    for rows in events.batches(["attempt_id", "actor"], "kind = 'marked_sent'"):
        for _, pk, actor in rows:
            for (text,) in mails.run(f"SELECT recipients FROM {mails.name} WHERE id = %s", pk):
                mails.run(
                    f"UPDATE {mails.name} SET new_marked_sent_by = %s, new_recipients = %s"
                    " WHERE id = %s",
                    *(actor, json.dumps(_with_marks(json.loads(text))), pk),
                )


def _with_marks(recipients: Any) -> Any:
    """0001 did not record whom a person vouched for, but a server's acceptance left traces.

    It cleared the reply, whereas a recipient in doubt kept the error as its reply. Where nobody
    has one, the worker died before any answer.
    """
    if not isinstance(recipients, list):
        return recipients
    unproven = [
        recipient
        for recipient in recipients
        if recipient.get("status") == "accepted"
        and not recipient.keys() & {"delivered_at", "bounced_at", "complained_at"}
    ]
    with_reply = [recipient for recipient in unproven if "reply" in recipient]
    for recipient in with_reply or [r for r in unproven if "provider_id" not in r]:
        recipient["marked_sent"] = True
    return recipients


def backwards(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Only for an empty outbox, as when the app is removed. `apps` has the models of 0001."""
    mails = apps.get_model(_APP, "EmailAttempt")
    if not router.allow_migrate_model(editor.connection.alias, mails):
        return
    if Table(editor, mails).run(f"SELECT 1 FROM {mails._meta.db_table} LIMIT 1"):
        raise IrreversibleError(
            "The earlier schema cannot hold this mail. To go back, restore the backup from before "
            "the upgrade. To remove the app, first run EmailAttempt.objects.all().delete()."
        )
    editor.execute(f"DROP TABLE IF EXISTS {_APP}_blockedaddress")
    for name in ("Content", "Event", "TransportState", "EmailAttempt"):
        editor.delete_model(model := apps.get_model(_APP, name))
        editor.create_model(model)
