"""The statement that writes claims and outcomes is prepared, where PostgreSQL lets it be."""

import pytest
from django.db import connection

from django_safe_mail.storage import prepared
from tests.support import queue, state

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
    monkeypatch.setattr(prepared, "_behind_a_pooler", set())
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


def test_behind_a_pooler_that_changes_sessions_it_is_not_prepared(sends_at_the_first_try):
    assert sends_at_the_first_try()
    run("DEALLOCATE ALL")
    assert sends_at_the_first_try()
    assert run("SELECT name FROM pg_prepared_statements") == []


def test_with_server_side_binding(sends_at_the_first_try, monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "server_side_binding", True)
    assert sends_at_the_first_try()
