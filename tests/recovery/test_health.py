import json
import tracemalloc
from datetime import timedelta

import pytest
from django.db import OperationalError, connections
from django.utils import timezone

from django_safe_mail import block_address, get_status
from django_safe_mail.lifecycle import decisions
from django_safe_mail.models import EmailAttempt, Recipient
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.recovery.test_commands import run
from tests.support import PAT, SAM, queue, state
from tests.support.raw_smtp import RawSmtpServer


def default():
    return get_status().transports[0]


def exit_code():
    return run("email_status")[0]


def several(count, **options):
    return [queue(f"person{number}@example.com", **options) for number in range(count)]


@pytest.mark.parametrize(
    ("step", "reply", "count"),
    [
        ("rcpt", "451 4.3.0 Temporary lookup failure", 3),
        ("data", "451 4.3.0 Out of space", 3),
        ("mail", "530 5.7.0 Authentication required", 1),
        ("data", "554 Konto gesperrt", 3),
    ],
)
def test_it_is_trouble_while_nothing_gets_through(outbox_to, step, reply, count):
    outbox = outbox_to(server := RawSmtpServer())
    working = dict(server.replies)
    server.replies[step] = f"{reply}\r\n".encode()
    several(count)
    outbox.deliver()
    assert (exit_code(), default().last_error) == (1, reply)
    assert "@" not in run("email_status", "--json")[1] + run("email_status")[1]
    server.replies = working
    outbox.advance(600)
    outbox.reconcile()
    assert (len(outbox.inbox), exit_code(), default().last_error) == (count, 0, "")


@pytest.mark.parametrize(
    ("reply", "is_blip"), [(b"", True), (b"421 Busy\r\n", True), (b"530 No\r\n", False)]
)
def test_a_blip_on_a_busy_site_is_trouble_only_once_it_lasts(outbox_to, reply, is_blip):
    outbox = outbox_to(server := RawSmtpServer())
    queue()
    outbox.deliver()
    server.replies["mail"] = reply
    several(3)
    outbox.deliver()
    assert get_status().healthy is is_blip
    outbox.advance(61)
    assert default().failing


@pytest.mark.parametrize("was_sending", [True, False])
def test_a_429_is_a_blip_only_where_mail_was_going(api, was_sending):
    api.server.will(*["accept"] * was_sending, "defer")
    for _ in range(1 + was_sending):
        queue()
        api.deliver()
    assert get_status().healthy is was_sending


def test_lost_answers_show_as_failing_before_they_hold(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), CONNECTIONS=8)
    outbox.server.always("drop")
    several(3)
    outbox.deliver()
    assert (default().failing, default().held) == (True, False)


def test_a_held_sender_is_named_by_its_domain(smtp):
    smtp.server.always("refuse_account")
    several(3)
    smtp.deliver()
    assert [sender.domain for sender in default().held_senders] == ["example.com"]
    assert not default().failing


def test_a_few_bad_addresses_are_no_trouble(smtp):
    smtp.server.always("refuse")
    smtp.server.will(*["defer"] * 9, to=SAM)
    several(5)
    queue(SAM)
    for _ in range(4):
        smtp.reconcile()
        assert exit_code() == 0
        smtp.advance(3000)


def test_a_quiet_sites_only_mail_shows_an_outage_after_an_hour(outbox_to):
    outbox = outbox_to(RawSmtpServer(rcpt=b"451 4.3.0 Temporary lookup failure\r\n"))
    queue()
    outbox.deliver()
    assert not default().failing
    outbox.advance(3700)
    outbox.deliver()
    assert (default().failing, round(default().waited_seconds, -2)) == (True, 3700)


@pytest.mark.parametrize("ending", ["refused", "expired"])
def test_a_run_of_unsent_mail_is_trouble_until_one_is_sent(smtp, ending):
    queue()
    smtp.deliver()
    EmailAttemptFactory.create_batch(6, state=ending)
    assert (default().unsent_in_a_row, exit_code()) == (6, 1)
    queue()
    smtp.deliver()
    assert (default().unsent_in_a_row, exit_code()) == (0, 0)


def test_a_run_of_unsent_mail_is_forgotten_after_a_day(smtp):
    EmailAttemptFactory.create_batch(6, state="refused")
    smtp.advance(timedelta(hours=25))
    assert exit_code() == 0


def test_blocked_mail_makes_no_run(smtp):
    block_address(PAT)
    for _ in range(6):
        queue()
    smtp.deliver()
    assert (smtp.inbox, EmailAttempt.objects.unsettled().count(), exit_code()) == ([], 0, 0)


def test_an_outage_that_keeps_no_mail_is_forgotten(smtp):
    smtp.server.stop()
    mail = queue()
    smtp.deliver()
    smtp.advance(1000)
    assert default().failing
    decisions.cancel(mail)
    assert exit_code() == 0
    queue()
    assert (exit_code(), default().waited_seconds < 60) == (0, True)


@pytest.mark.parametrize("was_scheduled", [False, True])
def test_new_mail_in_an_old_outage_shows_its_own_wait(outbox_to, was_scheduled):
    outbox = outbox_to(RawSmtpServer(mail=b"530 5.7.0 Authentication required\r\n"))
    old = queue()
    if was_scheduled:
        queue(send_at=timezone.now() + timedelta(seconds=500))
    outbox.deliver()
    decisions.cancel(old)
    outbox.advance(600)
    if not was_scheduled:
        queue()
    outbox.deliver()
    outbox.advance(100)
    assert (default().failing, round(default().waited_seconds, -2)) == (True, 100)


@pytest.mark.parametrize("runner", ["none", "django-q2"])
def test_cron_every_ten_minutes_is_healthy_until_it_stops(smtp, configure, runner):
    configure(RUNNER=runner)
    smtp.reconcile()
    smtp.advance(600)
    smtp.reconcile()
    queue()
    smtp.advance(599)
    status = get_status()
    assert (status.healthy, status.sweep_missing, default().worker_missing) == (True, False, False)
    smtp.advance(600)
    status = get_status()
    assert (status.healthy, status.sweep_missing, default().worker_missing) == (False, True, True)


def test_a_transport_is_failing_though_its_fallback_sends(smtp, enter, configure):
    backup, live = enter(FlakySmtpServer()), {"LIVE_IN_TESTS": True}
    own = smtp.server.transport() | live | {"FALLBACK": "spare"}
    configure(TRANSPORTS={"default": own, "spare": backup.transport() | live})
    smtp.server.stop()
    mail = queue()
    smtp.deliver()
    smtp.advance(7200)
    assert (state(mail), default().fallback, exit_code()) == ("sent", "spare", 1)


def test_mail_that_a_person_marked_as_sent_is_not_timed(smtp):
    EmailAttemptFactory(state="sent")
    decisions.mark_sent(EmailAttemptFactory(state="uncertain"))
    assert get_status().seconds["handoff"].count == 1


def test_long_recipient_lists_are_not_loaded(smtp):
    mail = EmailAttemptFactory(state="sent")
    arrived = mail.accepted_at + timedelta(seconds=3)
    many = [Recipient(f"p{n}@example.com", "accepted", delivered_at=arrived) for n in range(10_000)]
    EmailAttempt.objects.update(recipients=many)
    tracemalloc.start()
    delivery = get_status().seconds["delivery"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (delivery.p50, peak < 500_000) == (3, True)


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_second_database_that_is_down_is_named(smtp, monkeypatch):
    def down(*arguments):
        raise OperationalError

    monkeypatch.setattr("django_safe_mail.storage.databases._down_until", {})
    queue(using="other")
    queue()
    with connections["other"].execute_wrapper(down):
        code, output = run("email_status", "--json")
    figures = json.loads(output)
    assert (code, figures["databases_down"], figures["unsettled"]["queued"]) == (1, ["other"], 1)
