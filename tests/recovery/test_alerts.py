import pytest
from django.core.management import call_command
from django.db import connection

from django_safe_mail import get_status, signals
from django_safe_mail.actions import set_paused
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider, FlakySmtpServer
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import MODERN, queue

OPS = "ops@example.com"


@pytest.fixture(autouse=True)
def _admins(override):
    override(ADMINS=[OPS] if MODERN else [("Ops", OPS)], ALLOWED_HOSTS=["shop.example.com"])


def alerts(server):
    return [
        a.content["bodies"][0]["content"]
        if isinstance(a.content, dict)
        else a.message.get_content()
        for a in server.inbox
        if a.recipients == [OPS]
    ]


def test_doubts_come_in_one_digest_with_links_and_only_once(smtp):
    mails = EmailAttemptFactory.create_batch(22, state="uncertain")
    smtp.reconcile()
    smtp.reconcile()
    (text,) = alerts(smtp.server)
    assert f"https://shop.example.com/admin/django_safe_mail/emailattempt/{mails[0].pk}/" in text
    assert "22 newly uncertain" in text
    assert "and 2 more" in text
    assert "@" not in text
    assert EmailAttempt.objects.count() == 22


def test_doubt_that_settles_itself_is_nobodys_business(api):
    api.server.will("accept_then_close")
    queue()
    api.deliver()
    api.reconcile()
    assert alerts(api.server) == []


def test_doubt_that_outlasts_its_budget_is_told_again_once(outbox_to):
    outbox = outbox_to(FakeProvider(replays=False))
    EmailAttemptFactory(state="uncertain")
    for _ in range(14):
        outbox.reconcile()
        outbox.advance(86400)
    new, still = alerts(outbox.server)
    assert ("newly" in new, "still uncertain" in still) == (True, True)


def test_a_failed_alert_is_kept_for_the_next_sweep(smtp):
    EmailAttemptFactory(state="uncertain")
    smtp.server.will("defer", to=OPS)
    smtp.reconcile()
    assert alerts(smtp.server) == []
    smtp.reconcile()
    assert len(alerts(smtp.server)) == 1


def test_an_alert_in_doubt_does_not_loop(smtp):
    EmailAttemptFactory(state="uncertain")
    smtp.server.will(*["accept_then_close"] * 3, to=OPS)
    for _ in range(3):
        smtp.reconcile()
    assert len(alerts(smtp.server)) == 1


def test_a_failing_transport_is_reported_through_another(smtp, enter, configure):
    other = enter(FlakySmtpServer())
    servers = {"default": smtp.server, "other": other}
    configure(TRANSPORTS={n: s.transport() | {"LIVE_IN_TESTS": True} for n, s in servers.items()})
    smtp.server.stop()
    queue()
    for _ in range(10):
        smtp.reconcile()
        smtp.advance(61)
    (text,) = alerts(other)
    assert "'default' has been failing" in text


def test_a_backlog_that_does_not_move_is_news_each_time_that_it_begins(smtp):
    for count in (1, 2):
        set_paused("default", True, by="")
        queue()
        smtp.advance(1000)
        smtp.reconcile()
        smtp.reconcile()
        assert len(alerts(smtp.server)) == count
        set_paused("default", False, by="")
        smtp.deliver()
        smtp.reconcile()
    assert "It is paused." in alerts(smtp.server)[0]


@pytest.fixture
def heard():
    facts = []

    def listen(**fact):
        facts.append(fact)

    signals.alert.connect(listen)
    yield facts
    signals.alert.disconnect(listen)


@pytest.mark.parametrize("has_admins", [True, False])
def test_each_fact_is_signalled_once_though_no_digest_can_leave(smtp, heard, override, has_admins):
    if not has_admins:
        override(ADMINS=[])
    doubtful = EmailAttemptFactory(state="uncertain")
    EmailAttemptFactory.create_batch(6, state="refused")
    smtp.server.stop()
    queue()
    for _ in range(4):
        smtp.reconcile()
        smtp.advance(600)
    assert [(fact["kind"], fact["transport"], fact["ids"]) for fact in heard] == [
        ("uncertain", "", [doubtful.pk]),
        ("unsent", "default", []),
        ("failing", "default", []),
        ("backlog", "default", []),
    ]
    smtp.server.start()
    smtp.reconcile()
    smtp.reconcile()
    told = [all(fact["text"][:20] in text for fact in heard) for text in alerts(smtp.server)]
    assert (told, len(heard)) == ([True] * has_admins, 4)


def test_a_held_sender_is_told_of_once_it_lasts(smtp, heard):
    smtp.server.always("refuse_account")
    smtp.server.will("accept", to=OPS)
    for _ in range(3):
        queue()
    smtp.deliver()
    smtp.reconcile()
    assert heard == []
    smtp.advance(301)
    smtp.reconcile()
    (text,) = alerts(smtp.server)
    assert [fact["kind"] for fact in heard] == ["sender"]
    assert ("Sending is suspended" in text, "@" in text) == (True, False)


def test_one_failed_try_between_two_runs_of_cron_alerts_nobody(outbox_to, heard):
    outbox = outbox_to(FlakySmtpServer(), CONNECTIONS=1)
    outbox.server.stop()
    queue()
    outbox.reconcile()
    outbox.server.start()
    outbox.advance(600)
    outbox.reconcile()
    assert (heard, len(outbox.inbox)) == ([], 1)


def test_a_digest_that_the_staging_guard_stops_is_not_tried_for_ever(smtp, configure, caplog):
    EmailAttemptFactory(state="uncertain")
    configure(ALLOW_ONLY=["*@corp.example"])
    smtp.reconcile()
    assert (smtp.inbox, "is kept" in caplog.text) == ([], False)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="only PostgreSQL tells a copy")
def test_mail_from_another_database_is_trouble_until_it_is_released(smtp, heard):
    queue()
    EmailAttempt.objects.update(origin="1:2:3")
    smtp.advance(1000)
    smtp.reconcile()
    assert [(fact["kind"], "--moved" in fact["text"]) for fact in heard] == [("foreign", True)]
    assert (get_status().foreign, get_status().healthy) == (1, False)
    call_command("reconcile_emails", "--moved", verbosity=0)
    smtp.reconcile()
    assert get_status().healthy


def test_a_project_without_urls_gets_ids_in_place_of_links(smtp, override):
    override(ROOT_URLCONF=None)
    mail = EmailAttemptFactory(state="uncertain")
    smtp.reconcile()
    (text,) = alerts(smtp.server)
    assert (str(mail.pk) in text, "https://" in text) == (True, False)
