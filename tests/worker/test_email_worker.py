"""A real `manage.py email_worker`, with no django-q2, through stops and database outages."""

import signal

import pytest
from django.db import connection
from django.db.models import F

from django_safe_mail import send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider, FlakySmtpServer
from django_safe_mail.testing.factories import EmailAttemptFactory
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, fresh, queue, state, wait_for
from tests.support.builders import report, slow_report
from tests.support.project import Project
from tests.support.tcp_proxy import DatabaseProxy

from .support import Slow, arrived_once, backlog, leases, states


@pytest.fixture
def site(transactional_db, enter, tmp_path):
    project = enter(Project(Slow(), tmp_path))
    project.settings["INSTALLED_APPS"] = ["django_safe_mail"]
    return project


@pytest.fixture
def proxy(site, enter):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has no connection to lose")
    proxy = enter(DatabaseProxy())
    site.database = proxy.database
    return proxy


def test_it_sweeps_builds_and_delivers_and_a_stop_leaves_no_doubt(site, tmp_path):
    stale = EmailAttemptFactory(state="claimed", to=[SAM])
    EmailAttempt.objects.update(claim_expires_at=F("created_at"))
    worker = site.start("email_worker")
    wait_for(lambda: state(stale) == "uncertain")
    slow, quick = send_later(slow_report, str(tmp_path)), send_later(report)
    wait_for(lambda: state(quick) == "sent" and (tmp_path / "building").exists())
    backlog(1500)
    wait_for(lambda: len(site.server.inbox) > 20)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    assert states().keys() == {"sent", "queued", "rendering", "uncertain"}
    assert (states()["sent"], states()["uncertain"]) == (arrived_once(site.server), 1)
    assert (fresh(slow).retries, slow.build_token, leases()) == (0, None, {})


@pytest.mark.servers
def test_any_number_may_run(site):
    site.transport |= {"WORKERS": 2, "CONNECTIONS": 2}
    for _ in range(3):
        site.start("email_worker")
    backlog(600)
    wait_for(lambda: len(leases()) == 2)
    wait_for(lambda: states() == {"sent": 600})
    assert arrived_once(site.server) == 600


@pytest.mark.servers
def test_a_stalled_transport_holds_up_no_other(site, enter, configure):
    stalling = enter(FlakySmtpServer())
    stalling.will("accept_then_time_out")
    transports = {"default": site.server.transport(), "stalling": stalling.transport()}
    configure(TRANSPORTS=transports)
    site.safe_mail["TRANSPORTS"] = transports
    stalled = queue(transport="stalling")
    site.start("email_worker")
    wait_for(lambda: stalling.inbox)
    others = [queue(), queue(SAM, transport="stalling")]
    wait_for(lambda: {state(mail) for mail in others} == {"sent"})
    assert state(stalled) == "claimed"


@pytest.mark.servers
def test_doubt_is_settled_between_sweeps(transactional_db, enter, tmp_path):
    site = enter(Project(FakeProvider(), tmp_path))
    site.server.will("accept_then_close")
    site.start("email_worker")
    wait_for(lambda: transport_state.read("default").swept_at)
    mail = queue()
    wait_for(lambda: state(mail) == "sent")
    assert (bool(mail.doubted_at), len(site.server.inbox)) == (True, 1)


def drains_through(site, trouble, command="email_worker"):
    backlog(600)
    worker = site.start(command)
    wait_for(lambda: len(site.server.inbox) > 20)
    trouble()
    wait_for(lambda: states() == {"sent": 600}, seconds=60)
    assert (arrived_once(site.server), worker.poll()) == (600, None)
    assert not EmailAttempt.objects.exclude(doubted_at=None)


@pytest.mark.servers
def test_a_database_that_is_away_for_over_twice_the_timeout(site, proxy):
    site.transport["TIMEOUT"] = 2

    def outage():
        proxy.is_down = True
        proxy.cut()
        wait_for(lambda: proxy.turned_away > 24)  # it tries four times a second at most
        proxy.is_down = False

    drains_through(site, outage)
    wait_for(lambda: not leases())
    outage()
    mail = queue(PAT)
    wait_for(lambda: state(mail) == "sent")


@pytest.mark.servers
def test_a_database_connection_that_goes_silent(site, proxy):
    drains_through(site, proxy.silence)


@pytest.mark.servers
def test_a_database_that_is_read_only_during_a_failover(site, proxy):
    if connection.vendor != "postgresql":
        pytest.skip("it takes a setting of PostgreSQL")

    def set_read_only(value):
        with connection.cursor() as cursor:
            name = connection.settings_dict["NAME"]
            cursor.execute(f'ALTER DATABASE "{name}" SET default_transaction_read_only = {value}')

    def failover():
        set_read_only("on")
        try:
            connected = proxy.connected
            proxy.cut()
            wait_for(lambda: proxy.connected > connected + 8)
        finally:
            set_read_only("off")

    drains_through(site, failover)
