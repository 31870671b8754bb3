"""What one mail, one caller or one callback must not do to the rest."""

import threading
import time
from datetime import timedelta

import pytest
from django.core.mail.backends.base import BaseEmailBackend
from django.db import OperationalError, connection, connections, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_safe_mail import cancel, mail_options, signals
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.worker.loop import Worker
from tests.support import PAT, SAM, at_once, queue, state, wait_for

from .support import Slow, arrived_once, backlog, states


def test_mail_scheduled_at_many_priorities_costs_no_queries(smtp):
    def queries_for_one_mail():
        mail = queue(priority=-1000)
        with CaptureQueriesContext(connection) as queries:
            smtp.deliver()
        assert state(mail) == "sent"
        return len(queries)

    alone = queries_for_one_mail()
    for priority in range(300):
        queue(priority=priority, send_at=timezone.now() + timedelta(days=1))
    assert queries_for_one_mail() < alone + 100


@pytest.mark.parametrize("stored", ['[{"address": "sam@example.com", "new": 1}]', '{"damaged": 1}'])
def test_a_row_whose_recipients_cannot_be_read_waits_alone(smtp, stored):
    unreadable, other = queue(SAM, priority=1), queue(PAT)
    with connection.cursor() as cursor:
        table = EmailAttempt._meta.db_table
        cursor.execute(f"UPDATE {table} SET recipients = %s WHERE priority = 1", [stored])
        smtp.reconcile()
        assert (state(unreadable), state(other)) == ("queued", "sent")
        smtp.advance(timedelta(days=4))
        smtp.reconcile()
        cursor.execute(f"SELECT recipients FROM {table} WHERE priority = 1")
        assert stored[-6:-2] in str(cursor.fetchone()[0])
    assert (state(unreadable), len(smtp.inbox)) == ("expired", 1)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("gone", [0, 600])
def test_an_open_cancel_holds_up_no_other_mail(smtp, gone):
    """With most of the mailing gone, MariaDB would rather find the rest by its state."""
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    with mail_options(key="mailing"):
        backlog(gone, name="early")
    backlog(2 * gone)
    now = timezone.now()
    EmailAttempt.objects.update(state="sent", accepted_at=now, settled_at=now)
    with mail_options(key="mailing", priority=1):
        backlog(150)
    other, cancelled, delivered = queue(), threading.Event(), threading.Event()

    def act(number):
        if number:
            cancelled.wait(30)
            smtp.deliver()
            return delivered.set()
        with transaction.atomic():
            cancel("mailing")
            cancelled.set()
            assert delivered.wait(30)
        return None

    at_once(2, act)
    assert (state(other), len(smtp.inbox)) == ("sent", 1)


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_second_database_that_is_down_stalls_only_its_own_mail(smtp):
    def down(*arguments):
        raise OperationalError

    there, here = queue(SAM, using="other"), queue()
    with connections["other"].execute_wrapper(down):
        smtp.deliver()
    assert (state(here), state(there)) == ("sent", "queued")
    wait_for(lambda: smtp.deliver() or state(there) == "sent")


def test_answers_in_hand_are_recorded_before_a_callback(outbox_to, configure):
    outbox, open_claims = outbox_to(FlakySmtpServer(), CONNECTIONS=1, TIMEOUT=20), []

    def still_valid(attempt):
        open_claims.append(states()["claimed"])
        return True

    configure(PURPOSES={"checked": {"still_valid": still_valid}})
    with mail_options(purpose="checked"):
        backlog(5)
    outbox.deliver()
    assert (open_claims, states()) == ([0] * 5, {"sent": 5})


def test_a_receiver_that_outlasts_the_claims_leaves_no_doubt(outbox_to):
    outbox, slept = outbox_to(Slow(), TIMEOUT=0.5), []

    def once_slow(**kwargs):
        if not slept:
            slept.append(time.sleep(1.2))

    backlog(20)
    signals.sent.connect(once_slow)
    outbox.deliver()
    signals.sent.disconnect(once_slow)
    assert (states(), arrived_once(outbox.server)) == ({"sent": 20}, 20)
    assert not EmailAttempt.objects.exclude(doubted_at=None)


def test_a_slow_still_valid_does_not_outlast_the_slice(smtp, configure):
    asked = []
    configure(PURPOSES={"slow": {"still_valid": lambda mail: asked.append(time.sleep(0.1))}})
    with mail_options(purpose="slow"):
        backlog(50)
    Worker(inline=True).run(until=time.monotonic() + 0.5)
    assert len(asked) <= 6


class HangingBackend(BaseEmailBackend):
    may_return = threading.Event()

    def send_messages(self, messages):
        return self.may_return.wait(40)


@pytest.mark.django_db(transaction=True)
def test_a_backend_that_hangs_is_left_behind_and_its_result_still_counts(outbox_to):
    outbox = outbox_to(
        FlakySmtpServer(), BACKEND=f"{__name__}.HangingBackend", OPTIONS={}, TIMEOUT=0.3
    )
    mail = queue()
    outbox.deliver()
    assert state(mail) == "uncertain"
    HangingBackend.may_return.set()
    wait_for(lambda: state(mail) == "sent")
