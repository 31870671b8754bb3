import hashlib
from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import Group
from django.core.mail import EmailMessage
from django.core.management import call_command
from django.db import transaction
from django.utils import timezone, translation
from django.utils.translation import gettext_lazy

from django_safe_mail import cancel, resend, send_later
from tests.support import PAT, events, fresh, queue, state
from tests.support.builders import report

calls = []


@pytest.fixture(autouse=True)
def _forget_calls():
    calls.clear()


def counted(failures=0):
    calls.append(None)
    if len(calls) <= failures:
        raise ZeroDivisionError("no orders")
    return EmailMessage(f"Build {len(calls)}", "Hi.", to=[PAT])


def localised():
    noon = timezone.localtime(datetime(2030, 1, 1, 12, tzinfo=UTC))
    return EmailMessage(gettext_lazy("Yes"), f"{noon:%H:%M}", to=[PAT])


def returning(value):
    return value


def cancelling(key):
    cancel(key)
    return report()


def test_a_worker_builds_it_and_records_its_attachments(smtp):
    mail = send_later(report, "March")
    assert state(mail) == "rendering"
    smtp.deliver()
    assert (state(mail), mail.subject, smtp.inbox[0].subject) == ("sent", "March", "March")
    digest = hashlib.sha256(b"id,total\n1,42\n").hexdigest()
    assert mail.attachments == [
        {"name": "orders.csv", "type": "text/csv", "size": 14, "sha256": digest}
    ]


def test_it_rolls_back_with_the_caller(smtp):
    with transaction.atomic():
        send_later(counted)
        transaction.set_rollback(True)
    smtp.reconcile()
    assert not calls


def test_retries_use_the_first_bytes(smtp):
    smtp.server.will("defer")
    send_later(f"{__name__}.counted")
    smtp.deliver()
    smtp.advance(100)
    smtp.deliver()
    assert ([arrival.subject for arrival in smtp.inbox], len(calls)) == (["Build 1"], 1)


def test_a_failing_builder_is_retried_and_then_refused_with_its_error(smtp, configure):
    configure(RETRY_DELAYS=[10, 10])
    mail = send_later(counted, 3)
    for _ in range(5):
        smtp.deliver()
        smtp.advance(20)
    assert (state(mail), len(calls)) == ("refused", 3)
    assert events(mail)[-1].detail["reply"] == "ZeroDivisionError: no orders"
    resend(mail)
    smtp.deliver()
    assert smtp.inbox[0].subject == "Build 4"


@pytest.mark.parametrize("zone", ["Asia/Tokyo", timezone.get_fixed_timezone(540)])
def test_the_callers_language_and_time_zone_apply(smtp, zone):
    with translation.override("de"), timezone.override(zone):
        send_later(localised)
    smtp.deliver()
    assert (smtp.inbox[0].subject, smtp.inbox[0].message.get_content().strip()) == ("Ja", "21:00")


def test_a_key_spares_the_second_build_and_the_second_mail(smtp):
    assert send_later(counted, key="report") == send_later(counted, key="report")
    smtp.deliver()
    other_arguments = send_later(report, "April", key="report")
    queue(key="report")
    smtp.deliver()
    assert (len(calls), len(smtp.inbox), state(other_arguments)) == (1, 1, "cancelled")


def test_what_a_builder_may_return(smtp, configure):
    configure(RETRY_DELAYS=[])
    nothing, wrong = send_later(returning, None), send_later(returning, "text")
    smtp.deliver()
    assert (state(nothing), state(wrong)) == ("cancelled", "refused")
    assert "must return an EmailMessage" in events(wrong)[-1].detail["reply"]


def test_mail_cancelled_during_its_build_does_not_go_and_frees_its_key(smtp):
    mail = send_later(cancelling, "k", key="k")
    smtp.deliver()
    assert (state(mail), smtp.inbox) == ("cancelled", [])
    assert fresh(queue(key="k")).state == "queued"


def test_it_expires_unbuilt(smtp):
    mail = send_later(counted, expires_after=10)
    smtp.advance(11)
    smtp.deliver()
    assert (state(mail), calls) == ("expired", [])


@pytest.mark.parametrize(
    ("builder", "argument", "cause"),
    [
        (lambda value: None, 1, "a worker can import"),
        ("no.such.builder", 1, "a worker can import"),
        (returning, object(), "must be JSON"),
        (returning, float("nan"), "must be JSON"),
    ],
)
def test_bad_input_fails_in_the_caller(smtp, builder, argument, cause):
    with pytest.raises(ValueError, match=cause):
        send_later(builder, argument)


def about_group(pk):
    return report(Group.objects.get(pk=pk).name)


def test_a_builder_sees_the_rows_of_a_test_case(outbox_in_memory, mailoutbox):
    send_later(about_group, Group.objects.create(name="Staff").pk)
    call_command("reconcile_emails")
    assert [message.subject for message in mailoutbox] == ["Staff"]
