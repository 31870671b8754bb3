"""The statement that writes claims and outcomes is prepared, where PostgreSQL lets it be."""

import os
import subprocess
from contextlib import suppress

import pytest
from django.db import OperationalError, connection
from django.db.models import F

from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import prepared
from tests.proof.programs import find_program, free_port, open_folder
from tests.support import queue, state, wait_for

from .support import backlog

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "postgresql", reason="only PostgreSQL prepares"),
]


def run(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def sends_at_the_first_try(smtp, monkeypatch):
    monkeypatch.setattr(prepared, "_may_change_session", {})
    connection.close()

    def send():
        mail = queue()
        smtp.deliver()
        return (state(mail), mail.tries) == ("sent", 1)

    yield send
    connection.close()


def test_it_is_planned_again_as_the_table_grows(sends_at_the_first_try, monkeypatch):
    times = "SELECT MIN(prepare_time) FROM pg_prepared_statements"
    assert sends_at_the_first_try()
    first = run(times)
    assert sends_at_the_first_try()
    assert run(times) == first
    monkeypatch.setattr(prepared, "_PLAN_AGAIN_AFTER", 0)
    assert sends_at_the_first_try()
    assert run(times) > first


def test_its_plan_serves_even_for_one_mail_at_a_time(sends_at_the_first_try, monkeypatch):
    monkeypatch.setattr(prepared, "_PLAN_AGAIN_AFTER", 3600)
    backlog(3000, name="later")
    EmailAttempt.objects.update(due_at=F("expires_at"))
    assert all(sends_at_the_first_try() for _ in range(8))
    assert run("SELECT MIN(generic_plans) FROM pg_prepared_statements") == [(3,)]


def test_after_its_session_was_reset_it_is_not_prepared(sends_at_the_first_try):
    assert sends_at_the_first_try()
    run("DEALLOCATE ALL")
    assert sends_at_the_first_try()
    assert run("SELECT name FROM pg_prepared_statements") == []


PGBOUNCER = """
[databases]
{NAME} = host={HOST} port={PORT} user={USER} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
"""


@pytest.mark.servers
def test_behind_pgbouncer_it_is_never_prepared(sends_at_the_first_try, enter, monkeypatch):
    """A failed EXECUTE would put the recipients in PostgreSQL's log."""

    def connects():
        with suppress(OperationalError):
            return run("SELECT 1")

    file, port, direct = enter(open_folder()) / "ini", free_port(), connection.settings_dict
    password = direct["PASSWORD"] and f"password={direct['PASSWORD']}"
    server = direct | {"PORT": direct["PORT"] or 5432}
    file.write_text(PGBOUNCER.format(**server, password=password, port=port))
    command = [find_program("pgbouncer", "/usr/sbin"), file]
    user = "nobody" if os.geteuid() == 0 else None
    with subprocess.Popen(command, user=user) as pgbouncer, monkeypatch.context() as patch:
        try:
            connection.close()
            patch.setitem(connection.settings_dict, "HOST", "127.0.0.1")
            patch.setitem(connection.settings_dict, "PORT", port)
            wait_for(connects)
            assert sends_at_the_first_try()
            assert run("SELECT name FROM pg_prepared_statements") == []
        finally:
            connection.close()
            pgbouncer.kill()


def test_with_server_side_binding(sends_at_the_first_try, monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", True)
    assert sends_at_the_first_try()
