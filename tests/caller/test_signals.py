from functools import partial

import pytest
from django.db import connection, transaction

from django_safe_mail import resend, signals
from django_safe_mail.models import EmailAttempt
from tests.support import PAT, SAM, queue, state

pytestmark = pytest.mark.django_db(transaction=True)

NAMES = ("queued", "sent", "refused", "uncertain", "settled")


@pytest.fixture
def heard():
    found = []

    def listen(name, attempt, **kwargs):
        found.append(name if not connection.in_atomic_block else f"{name} before its commit")

    listeners = {name: partial(listen, name) for name in NAMES}
    for name, listener in listeners.items():
        getattr(signals, name).connect(listener)
    yield found
    for name, listener in listeners.items():
        getattr(signals, name).disconnect(listener)


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        ("accept", ["queued", "sent"]),
        ("refuse", ["queued", "refused"]),
        ("defer", ["queued"]),
        ("accept_then_close", ["queued", "uncertain", "sent", "settled"]),
    ],
)
def test_each_outcome_has_its_signals(api, heard, act, expected):
    api.server.will(act)
    with transaction.atomic():
        queue()
    api.deliver()
    api.reconcile()
    assert heard == expected


def test_nothing_is_heard_of_a_rollback(smtp, heard):
    with transaction.atomic():
        queue()
        transaction.set_rollback(True)
    assert heard == []


def test_refused_is_never_heard_of_mail_that_may_have_arrived(smtp, heard):
    smtp.server.will("refuse", "drop")
    mail = queue(PAT, SAM)
    smtp.deliver()
    resend(mail)
    assert sorted(heard) == ["queued", "queued", "settled", "uncertain"]


def test_a_failing_receiver_changes_no_outcome(smtp):
    def fail(**kwargs):
        raise RuntimeError

    signals.queued.connect(fail)
    signals.sent.connect(fail)
    mails = [queue(), queue()]
    smtp.deliver()
    for signal in (signals.queued, signals.sent):
        signal.disconnect(fail)
    assert ([state(mail) for mail in mails], len(smtp.inbox)) == (["sent", "sent"], 2)


def test_a_receivers_own_mail_does_not_get_the_callers_options(smtp, request):
    def tell_the_staff(attempt, **kwargs):
        if attempt.addresses() == (PAT,):
            queue(SAM)

    signals.queued.connect(tell_the_staff)
    request.addfinalizer(lambda: signals.queued.disconnect(tell_the_staff))
    queue(key="k")
    assert EmailAttempt.objects.to(SAM).get().key is None
