from datetime import timedelta

import pytest

from django_safe_mail import DecisionRefused, resend
from django_safe_mail.actions import set_paused
from django_safe_mail.lifecycle import decisions, provider_checks, store
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider
from tests.support import events, fresh, queue, state
from tests.support.apis import FakeApi


def lose_answer(outbox, act="accept_then_close", **options):
    outbox.server.will(act)
    mail = queue(**options)
    outbox.deliver()
    assert state(mail) == "uncertain"
    return mail


@pytest.fixture
def outbox(outbox_to):
    return outbox_to(FakeProvider(lookups=False), TIMEOUT=20)


@pytest.mark.parametrize(
    ("replays", "lookups", "expected"),
    [(True, False, "sent"), (False, True, "sent"), (False, False, "uncertain")],
)
def test_a_hundred_lost_answers(outbox_to, replays, lookups, expected):
    outbox = outbox_to(FakeProvider(replays=replays, lookups=lookups), TIMEOUT=20)
    outbox.server.will(*["accept_then_close"] * 100)
    for number in range(100):
        queue(f"{number}@example.com")
    outbox.deliver()
    assert EmailAttempt.objects.uncertain().count() == 100
    for _ in range(2):
        outbox.reconcile()
        outbox.advance(3600)
    assert EmailAttempt.objects.filter(state=expected).count() == 100
    assert sorted(a.recipients[0] for a in outbox.inbox) == sorted(
        f"{number}@example.com" for number in range(100)
    )


@pytest.mark.parametrize("act", ["accept_then_close", "accept_then_garble", "drop"])
@pytest.mark.parametrize("api", ["resend", "brevo"])
def test_a_replay_leaves_one_copy(outbox_to, api, act):
    outbox = outbox_to(FakeApi(api), TIMEOUT=20)
    mail = lose_answer(outbox, act)
    outbox.reconcile()
    first, replay = outbox.server.sends
    assert (state(mail), len(outbox.inbox), first.body) == ("sent", 1, replay.body)


@pytest.mark.parametrize("act", ["refuse", "defer"])
def test_a_refused_replay_proves_nothing(outbox, act):
    mail = lose_answer(outbox)
    outbox.server.will(act)
    outbox.reconcile()
    assert state(mail) == "uncertain"
    assert len(events(mail, "replayed")) == 1


@pytest.mark.parametrize(("wait", "options"), [(23 * 3600, {}), (61, {"expires_after": 60})])
def test_no_replay_near_the_windows_end_or_after_expiry(outbox, wait, options):
    mail = lose_answer(outbox, "drop", **options)
    outbox.advance(wait)
    outbox.reconcile()
    assert (state(mail), outbox.inbox) == ("uncertain", [])


def test_no_replay_with_another_account(outbox, configure, settings):
    mail = lose_answer(outbox, "drop")
    entry = settings.SAFE_MAIL["TRANSPORTS"]["default"]
    configure(TRANSPORTS={"default": entry | {"OPTIONS": entry["OPTIONS"] | {"token": "other"}}})
    outbox.reconcile()
    assert (state(mail), outbox.inbox) == ("uncertain", [])


def test_a_replay_waits_while_the_transport_is_paused(outbox):
    mail = lose_answer(outbox, "drop")
    set_paused("default", True, by="")
    outbox.reconcile()
    assert not outbox.inbox
    set_paused("default", False, by="")
    outbox.reconcile()
    assert state(mail) == "sent"


def test_a_replay_counts_against_the_rate(outbox_to):
    outbox = outbox_to(FakeProvider(lookups=False), RATE="1/h")
    mail = lose_answer(outbox, "drop")
    outbox.reconcile()
    assert not outbox.inbox
    outbox.advance(3800)
    outbox.reconcile()
    assert state(mail) == "sent"


def test_a_replay_under_way_keeps_resend_and_dismiss_out_until_it_expires(outbox):
    mail = lose_answer(outbox)
    store.commit([provider_checks.begin_replay(fresh(mail), timedelta(seconds=30))])
    for decide in (resend, decisions.dismiss):
        with pytest.raises(DecisionRefused, match="being asked"):
            decide(mail)
    outbox.advance(61)
    assert decisions.dismiss(mail).state == "dismissed"
