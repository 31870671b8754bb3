"""A database that the first release wrote is upgraded on whichever server the tests run on."""

import gzip
import json
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import DatabaseError, connection
from django.db.migrations.exceptions import IrreversibleError
from django.db.migrations.executor import MigrationExecutor
from django.utils.module_loading import import_string
from django_q.models import OrmQ, Schedule

from django_safe_mail import mail_options
from django_safe_mail.migrations import _columns, _upgrade_0002
from django_safe_mail.models import EmailAttempt, State, TransportState
from django_safe_mail.storage import origin
from tests.support import fresh, queue

from .attributes import documented
from .write_fixture import ATTACHMENT, WRITTEN_AT, build

pytestmark = pytest.mark.django_db(transaction=True)

MAILS, EVENTS = "django_safe_mail_emailattempt", "django_safe_mail_event"
SECOND = ("django_safe_mail", "0002_ordinary_columns")
GO_ONCE = {
    *("half-sent", "queued", "sensitive", "marketing", "large", "later", "being-built"),
}


def migrate(to=None):
    executor = MigrationExecutor(connection)
    latest = executor.loader.graph.leaf_nodes("django_safe_mail")
    executor.migrate([("django_safe_mail", to)] if to else latest)


def execute(statement, *parameters):
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)


def copy_table(source, table):
    rows = source.execute(f"SELECT * FROM {table}")
    columns = ", ".join(connection.ops.quote_name(column[0]) for column in rows.description)
    is_flag = [kind == "bool" for _, _, kind, *_ in source.execute(f"PRAGMA table_info({table})")]
    for row in rows:
        values = [bool(value) if flag else value for value, flag in zip(row, is_flag, strict=True)]
        execute(f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(row))})", *values)


@pytest.fixture
def as_read(tmp_path, monkeypatch):
    """Puts the old schema and its rows in place. Gives each mail's id and attributes, by name."""
    monkeypatch.setattr(_columns, "BATCH", 10)
    fixture = Path(__file__).with_name("first_release.db.gz")
    (path := tmp_path / "db").write_bytes(gzip.decompress(fixture.read_bytes()))
    origin.stamp("default")  # of the table that is about to be replaced
    migrate("0001_initial")
    Schedule.objects.all().delete()
    with closing(sqlite3.connect(path)) as source:
        for (table,) in source.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            if table.startswith(("django_safe_mail_", "django_q_")):
                copy_table(source, table)
        rows = source.execute("SELECT * FROM as_read").fetchall()
    ours = apps.get_app_config("django_safe_mail").get_models()
    old = [model for model in ours if model.__name__ != "BlockedAddress"]
    for statement in connection.ops.sequence_reset_sql(no_style(), [*old, OrmQ, Schedule]):
        execute(statement)
    yield {name: (pk, json.loads(attributes)) for name, pk, attributes in rows}
    migrate()


def check_upgraded(as_read):
    """Returns the mail by name."""
    mails = {name: EmailAttempt.objects.get(pk=pk) for name, (pk, _) in as_read.items()}
    expected = {name: attributes for name, (_, attributes) in as_read.items()}
    expected["marketing"] |= {"priority": 7}  # what the caller gave, which was read as -9993
    assert {name: documented(mail) for name, mail in mails.items()} == expected
    assert {mail.state for mail in mails.values()} == set(State)

    def having(attribute):
        return {name for name, mail in mails.items() if getattr(mail, attribute)}

    assert having("marketing") == {"marketing"}
    assert having("is_resend") == {"resend"}
    assert having("build_token") == {"being-built"}
    assert having("claim_token") == having("handoff_transport") == having("tries")
    assert having("claim_expires_at") == {"claimed"}
    assert having("check_at") == having("was_replayed") == having("replay_until") == {"replayed"}
    assert having("has_doubt") == {"uncertain", "dismissed", "resent", "replayed"}
    assert having("due_at") == GO_ONCE | {"scheduled", "resend", "claimed"}
    assert mails["scheduled"].due_at == datetime(2090, 1, 1, tzinfo=UTC)
    marked = {n: m.marked_sent_by for n, m in mails.items() if m.marked_sent_by is not None}
    assert marked == {"marked": "Ann", "half-marked": ""}
    vouched_for = {r.address for mail in mails.values() for r in mail.recipients if r.marked_sent}
    assert vouched_for == {"marked@example.com", "half-marked@example.com"}
    assert {mail.origin for mail in mails.values()} == {origin.stamp("default")}
    assert not origin.foreign("default").exists()
    for mail in mails.values():  # a converted time must also compare equal in the database
        assert EmailAttempt.objects.filter(pk=mail.pk, created_at=mail.created_at).exists()
    assert EmailAttempt.objects.get(due_at=mails["scheduled"].due_at) == mails["scheduled"]

    default, bulk = (TransportState.objects.get(name=name) for name in ("default", "bulk"))
    assert (default.leases, default.rate_used_until) == ({}, WRITTEN_AT)
    assert (bulk.paused, bulk.paused_by, bulk.alerted) == (True, "Ann", ["overdue"])
    return mails


def schema():
    """Of each table: its columns, and what its indexes and constraints cover."""
    found = {}
    with connection.cursor() as cursor:
        for model in apps.get_app_config("django_safe_mail").get_models():
            table, introspection = model._meta.db_table, connection.introspection
            columns = introspection.get_table_description(cursor, table)
            constraints = introspection.get_constraints(cursor, table).values()
            found[table] = (
                {(c.name, c.type_code, c.null_ok) for c in columns},
                sorted((sorted(c["columns"]), c["unique"], c["check"]) for c in constraints),
            )
    return found


def test_nothing_is_lost_and_waiting_mail_goes_once(as_read, smtp, configure):
    configure(PURPOSES={"reset": {"sensitive": True}, "news": {"marketing": True}})
    call_command("migrate", verbosity=0)
    mails = check_upgraded(as_read)
    assert EmailAttempt.objects.to("Queued@example.com").get() == mails["queued"]

    for name, key in [("sent", "invoice-1"), ("queued", "invoice-4")]:
        with mail_options(key=key) as block:
            build(name).send()
        assert (block.queued, block.suppressed) == ([], [mails[name]])
    assert queue("cancelled@example.com", key="invoice-3") != mails["cancelled"]

    sweep = Schedule.objects.get()
    leftovers = [(task.func(), task.args()) for task in OrmQ.objects.all()]
    assert len(leftovers) == 4
    for function, arguments in [*leftovers, (sweep.func, ())]:
        import_string(function)(*arguments)
    smtp.reconcile()

    arrived = sorted(address for mail in smtp.inbox for address in mail.recipients)
    assert arrived == sorted(f"{name}@example.com" for name in GO_ONCE | {"cancelled"})
    (large,) = (mail.message for mail in smtp.inbox if mail.subject == "large")
    assert next(large.iter_attachments()).get_content() == ATTACHMENT
    assert fresh(mails["claimed"]).state == "uncertain"
    assert fresh(mails["scheduled"]).state == "queued"


@pytest.mark.servers
def test_it_can_be_interrupted_before_each_of_its_statements(as_read):
    seen = set()

    def interrupt(run, statement, parameters, *rest):
        writes = statement.lstrip().startswith(("ALTER", "CREATE", "DROP", "INSERT", "UPDATE"))
        if writes and (call := (statement, repr(parameters))) not in seen:
            seen.add(call)
            raise KeyboardInterrupt
        return run(statement, parameters, *rest)

    models = MigrationExecutor(connection).loader.project_state(SECOND).apps
    with connection.execute_wrapper(interrupt):
        while True:
            with suppress(KeyboardInterrupt), connection.schema_editor(atomic=False) as editor:
                _upgrade_0002.forwards(models, editor)
                break
    migrate()  # as after a run that did everything, but was not recorded
    assert len(seen) > 40
    check_upgraded(as_read)

    upgraded = schema()
    with connection.schema_editor() as editor:
        for model in apps.get_app_config("django_safe_mail").get_models():
            editor.delete_model(model)
            editor.create_model(model)
    origin.forget()
    assert upgraded == schema()


@pytest.mark.servers
def test_neither_release_can_use_a_half_upgraded_table(as_read):
    executor = MigrationExecutor(connection)
    old_apps = executor.loader.project_state(("django_safe_mail", "0001_initial")).apps
    old_model = old_apps.get_model("django_safe_mail", "EmailAttempt")
    assert len(old_model.objects.all()) == len(as_read)

    def interrupt(run, statement, *rest):
        if statement.startswith(f"UPDATE {MAILS}"):
            raise KeyboardInterrupt
        return run(statement, *rest)

    with connection.execute_wrapper(interrupt), pytest.raises(KeyboardInterrupt):
        migrate()
    for model in (old_model, EmailAttempt):
        with pytest.raises(DatabaseError):
            list(model.objects.all())
        with pytest.raises(DatabaseError):  # a claim, by a worker that had read ahead
            model.objects.filter(state="queued", version=0).update(tries=1)


@pytest.mark.servers
def test_text_that_a_json_column_refuses_does_not_stop_it(as_read):
    (damaged, _), (odd, _) = as_read["queued"], as_read["sent"]
    execute(f"UPDATE {MAILS} SET recipients = %s WHERE id = %s", '[{"addr', damaged)
    detail = json.dumps({"reply": "a\0b\ud800 \U0001f4de \\u0000"})
    execute(f"UPDATE {EVENTS} SET detail = %s WHERE attempt_id = %s", detail, odd)
    migrate()
    assert EmailAttempt.objects.get(pk=damaged).recipients == ()
    assert EmailAttempt.objects.get(recipients__damaged='[{"addr').pk.hex == damaged
    replies = {event.detail["reply"] for event in EmailAttempt.objects.get(pk=odd).events.all()}
    assert replies == {"a\ufffdb\ufffd \U0001f4de \\u0000"}


def test_going_back_is_refused_while_there_is_mail(smtp):
    mail = queue()
    with pytest.raises(IrreversibleError, match="restore the backup"):
        migrate("0001_initial")
    assert fresh(mail).state == "queued"
