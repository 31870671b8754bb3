from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group
from django.core.mail import send_mail, send_mass_mail
from django.db import transaction
from django.utils import timezone

from django_safe_mail import DecisionRefused, cancel, get_status, mail_options, resend
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import PAT, SAM, at_once, events, queue, state


def test_a_double_click_gives_one_mail(smtp):
    first = queue(key="order-1")
    with mail_options(key=" order-1 ") as second:
        assert send_mail("Hello", "Hi.", None, ["Pat <PAT@example.com>"]) == 1
    smtp.deliver()
    assert (second.queued, second.suppressed) == ([], [first])
    assert len(smtp.inbox) == 1
    assert get_status().suppressed == 1


def test_a_suppression_notes_whether_the_content_differed(smtp):
    first = queue(key="k")
    queue(key="k")
    queue(key="k", body="Something else.")
    assert [e.detail["content_differed"] for e in events(first, "suppressed")] == [False, True]


def test_one_key_serves_different_recipients(smtp):
    with mail_options(key="order-1"):
        send_mass_mail([("Customer", "Hi.", None, [PAT]), ("Staff", "Hi.", None, [SAM])])
    smtp.deliver()
    assert len(smtp.inbox) == 2


def test_a_batch_that_is_sent_again_adds_only_what_is_new(smtp):
    for count in (600, 700):
        with mail_options(key="newsletter") as block:
            send_mass_mail([("News", "Hi.", None, [f"{n}@example.com"]) for n in range(count)])
    assert (len(block.queued), len(block.suppressed)) == (100, 600)


def test_two_messages_that_would_share_a_key_raise(smtp):
    with mail_options(key="order-1"):
        send_mail("Receipt", "Hi.", None, [PAT])
        with pytest.raises(ValueError, match="Two different messages"), mail_options(priority=1):
            send_mail("Ticket", "Hi.", None, [PAT])
    with mail_options(key="order-2"), pytest.raises(ValueError, match="Two different messages"):
        send_mass_mail([("Receipt", "Hi.", None, [PAT]), ("Ticket", "Hi.", None, [PAT])])
    assert EmailAttempt.objects.count() == 1


def test_a_rollback_frees_the_key(smtp):
    with transaction.atomic():
        queue(key="k", subject="Rolled back")
        transaction.set_rollback(True)
    queue(key="k", subject="Committed")
    smtp.deliver()
    assert [arrival.subject for arrival in smtp.inbox] == ["Committed"]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("rolled_back", [0, 3])
def test_racing_transactions_all_commit_and_give_one_mail(smtp, rolled_back):
    def pay(number):
        with transaction.atomic():
            # On a name that an earlier test deleted, InnoDB's own unique check can deadlock.
            Group.objects.create(name=str(uuid4()))
            queue(key="payment-1")
            transaction.set_rollback(number < rolled_back)

    at_once(6, pay)
    smtp.deliver()
    assert Group.objects.count() == 6 - rolled_back
    assert len(smtp.inbox) == 1


@pytest.mark.parametrize(
    ("earlier", "goes"),
    [
        *((state, True) for state in ("refused", "expired", "cancelled")),
        *((state, False) for state in ("queued", "claimed", "uncertain", "sent", "dismissed")),
    ],
)
def test_a_key_comes_free_only_when_nobody_can_have_the_mail(smtp, earlier, goes):
    first = EmailAttemptFactory(state=earlier, key="reminder", to=[PAT])
    assert (queue(key="reminder") != first) == goes


def test_a_resend_of_refused_mail_takes_the_key_again(smtp):
    again = resend(EmailAttemptFactory(state="refused", key="k", to=[PAT]))
    assert queue(key="k") == again


def test_cancel_says_what_it_could_not_stop(smtp):
    sent = EmailAttemptFactory(state="sent", key="Trip")
    waiting = queue(key="Trip", send_at=timezone.now() + timedelta(days=1))
    other = queue(SAM, key="trip")
    assert cancel("Trip", by="the shop") == ([waiting], [sent])
    assert (state(waiting), state(other)) == ("cancelled", "queued")
    assert cancel("no such key") == ([], [])
    with pytest.raises(ValueError, match="A key must be"):
        cancel("")


def test_a_cancellation_rolls_back_with_its_transaction(smtp):
    mail = queue(key="k")
    with transaction.atomic():
        cancel("k")
        transaction.set_rollback(True)
    smtp.deliver()
    assert state(mail) == "sent"


def test_resend_takes_an_id_and_acts_once(smtp):
    mail = EmailAttemptFactory(state="uncertain")
    assert resend(f" {mail.pk} ") == resend(mail) == mail.find_successor()
    with pytest.raises(DecisionRefused, match="no mail with the id"):
        resend("nonsense")
    with pytest.raises(DecisionRefused, match="already has it"):
        resend(EmailAttemptFactory(state="sent"))
    smtp.deliver()
    assert len(smtp.inbox) == 1


@pytest.mark.django_db(transaction=True)
def test_racing_resends_make_one_successor(smtp):
    mail = EmailAttemptFactory(state="uncertain")
    assert len(set(at_once(4, lambda number: resend(mail.pk)))) == 1
    smtp.deliver()
    assert len(smtp.inbox) == 1


def test_a_block_can_send_another_message_once_its_key_is_free_again(smtp):
    with mail_options(key="reminder"):
        with transaction.atomic():
            queue(subject="Monday")
            transaction.set_rollback(True)
        queue(subject="Tuesday")
        cancel("reminder")
        queue(subject="Wednesday")
    smtp.deliver()
    assert [arrival.subject for arrival in smtp.inbox] == ["Wednesday"]


def test_a_cancelled_resend_can_be_repeated(smtp):
    again = resend(EmailAttemptFactory(state="uncertain", key="order-1", to=[PAT]))
    assert cancel("order-1").cancelled == [again]
    resend(again)
    smtp.deliver()
    assert smtp.server.copies(PAT) == 1
