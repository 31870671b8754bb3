"""Real dumps, a template copy and a promoted standby, each with mail that was waiting."""

from collections import Counter

import pytest

from django_safe_mail.testing import FlakySmtpServer
from tests.support import wait_for
from tests.support.project import Project

from .postgres import Postgres

pytestmark = pytest.mark.servers

MAILS = "django_safe_mail_emailattempt"
SEND = "from django.core.mail import send_mail; send_mail({!r}, 'Hi.', None, ['pat@example.com'])"


@pytest.fixture
def postgres(enter):
    server = enter(Postgres(fsync="off"))
    server.start()
    return server


@pytest.fixture
def site(postgres, enter, tmp_path):
    """A project on the database `live`, under a role with no special rights. "Old" is queued."""
    postgres.query("CREATE ROLE shop LOGIN")
    postgres.query("CREATE DATABASE live OWNER shop")
    project = enter(Project(FlakySmtpServer(), tmp_path))
    point_at(project, postgres, "live")
    assert project.run("migrate") == 0
    send(project, "Old")
    return project


def point_at(site, server, name):
    site.database = server.database | {"NAME": name, "USER": "shop"}


def send(site, subject):
    assert site.run("shell", "-c", SEND.format(subject)) == 0


def reconcile(site, *options):
    """The copies that have arrived so far, by subject."""
    assert site.run("reconcile_emails", *options) == 0
    return Counter(arrival.subject for arrival in site.server.inbox)


def states(server, database):
    return dict(server.query(f"SELECT subject, state FROM {MAILS}", database))


def test_a_dump_on_another_server_is_held_until_it_is_said_to_have_moved(site, postgres, enter):
    postgres.run("pg_dump", "-Fc", "-f", dump := site.folder / "dump", "live")
    (other := enter(Postgres(fsync="off"))).start()
    other.query("CREATE ROLE shop LOGIN")
    other.run("pg_restore", "--create", "-dpostgres", dump)
    point_at(site, other, "live")
    send(site, "New")
    assert reconcile(site) == {"New": 1}
    assert "1 queued in another database" in site.log
    assert reconcile(site, "--moved") == {"New": 1}
    assert "1 released" in site.log
    assert reconcile(site) == {"New": 1, "Old": 1}


def test_a_template_copy_sends_nothing_again(site, postgres):
    postgres.query("CREATE DATABASE staging TEMPLATE live OWNER shop")
    assert reconcile(site) == {"Old": 1}
    point_at(site, postgres, "staging")
    send(site, "New")
    assert reconcile(site, "--restored") == {"Old": 1}
    assert reconcile(site) == {"Old": 1, "New": 1}
    assert states(postgres, "staging") == {"Old": "uncertain", "New": "sent"}


def test_a_backup_restored_under_a_running_worker_sends_nothing_again(site, postgres):
    postgres.run("pg_dump", "-Fc", "-f", dump := site.folder / "dump", "live")
    site.start("email_worker")
    wait_for(lambda: states(postgres, "live") == {"Old": "sent"})
    postgres.run("pg_restore", "--clean", "--single-transaction", "-dlive", dump)
    send(site, "New")
    wait_for(lambda: states(postgres, "live")["New"] == "sent")
    assert states(postgres, "live")["Old"] == "queued"
    assert [arrival.subject for arrival in site.server.inbox] == ["Old", "New"]


def test_a_failover_holds_nothing(site, postgres, enter):
    (standby := enter(Postgres(standby_of=postgres, fsync="off"))).start()
    assert standby.query("SELECT pg_promote()") == [(True,)]
    point_at(site, standby, "live")
    assert reconcile(site) == {"Old": 1}


def test_mail_flows_and_copies_are_noticed_where_the_server_hides_its_identifier(site, postgres):
    postgres.query("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC", "live")
    send(site, "Hidden")
    postgres.query("CREATE DATABASE staging TEMPLATE live OWNER shop")
    point_at(site, postgres, "staging")
    assert reconcile(site) == {}
    point_at(site, postgres, "live")
    assert reconcile(site) == {"Old": 1, "Hidden": 1}
    send(site, "Later")
    postgres.query("GRANT EXECUTE ON FUNCTION pg_control_system() TO PUBLIC", "live")
    assert reconcile(site) == {"Old": 1, "Hidden": 1, "Later": 1}
