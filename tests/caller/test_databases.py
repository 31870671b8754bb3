import pytest
from django.contrib.auth.models import Group
from django.core.mail import send_mail
from django.db import connections, transaction
from django.db.transaction import TransactionManagementError
from django.test.utils import CaptureQueriesContext
from django_q.models import OrmQ

from django_safe_mail import cancel, get_status, mail_options, resend
from django_safe_mail.models import EmailAttempt
from tests.support import PAT, SAM, queue, state

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])


class Router:
    def __init__(self, read, write):
        self.db_for_read = lambda model, **hints: read
        self.db_for_write = lambda model, **hints: write


def test_mail_lives_its_whole_life_in_the_database_it_was_given(smtp, admin_client):
    smtp.server.will("drop")
    mail = queue(using="other")
    smtp.reconcile()
    assert (state(mail), get_status().unsettled["uncertain"]) == ("uncertain", 1)
    emails = "/admin/django_safe_mail/emailattempt/"
    assert "another database needs review" in admin_client.get(emails).text
    assert str(mail.pk) in admin_client.get(emails, {"database": "other"}).text
    assert admin_client.get(f"{emails}{mail.pk}/change/").status_code == 200
    resend(mail.pk)
    assert cancel(queue(SAM, key="k", using="other").key).cancelled
    smtp.reconcile()
    assert [arrival.recipients for arrival in smtp.inbox] == [[PAT]]
    assert not EmailAttempt.objects.using("default").exists()


@pytest.mark.parametrize(("write", "replica"), [("default", "other"), ("other", "default")])
def test_the_router_chooses_and_no_replica_is_asked(smtp, override, write, replica):
    override(DATABASE_ROUTERS=[Router(replica, write)])
    with CaptureQueriesContext(connections[replica]) as on_replica:
        mail = queue(key="k")
        smtp.reconcile()
        get_status()
        assert (mail.database, state(mail)) == (write, "sent")
    assert "safe_mail" not in str(list(on_replica))


@pytest.mark.parametrize("rolls_back", [False, True])
def test_mail_follows_a_transaction_on_another_database(smtp, rolls_back):
    with transaction.atomic(using="other"):
        send_mail("Hello", "Hi.", None, [PAT])
        assert not EmailAttempt.objects.exists()
        transaction.set_rollback(rolls_back, using="other")
    smtp.deliver()
    assert len(smtp.inbox) == (0 if rolls_back else 1)


def test_a_wake_up_leaves_the_callers_transaction_alone(outbox_in_memory):
    with transaction.atomic(using="other"):
        Group.objects.using("other").create(name="before")
        with transaction.atomic():
            queue()
        Group.objects.using("other").create(name="after")
    assert Group.objects.using("other").count() == 2
    assert OrmQ.objects.count() == 1


def test_a_wake_up_leaves_an_iterator_alone(outbox_in_memory):
    Group.objects.bulk_create(Group(name=str(n)) for n in range(5))
    for group in Group.objects.iterator(chunk_size=1):
        queue(subject=group.name)
    assert EmailAttempt.objects.count() == 5


def test_delivery_refuses_to_run_in_a_transaction(smtp):
    with transaction.atomic():
        queue()
        with pytest.raises(TransactionManagementError):
            smtp.deliver()
    assert not smtp.inbox


def test_cancel_reaches_mail_that_waits_for_another_database(smtp):
    with transaction.atomic(using="other"), mail_options(key="k"):
        send_mail("Hello", "Hi.", None, [PAT])
        cancel("k")
    assert EmailAttempt.objects.get().state == "cancelled"
