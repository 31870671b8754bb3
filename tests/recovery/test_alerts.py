import pytest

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
