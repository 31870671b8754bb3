from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.test.utils import CaptureQueriesContext

from django_safe_mail import DecisionRefused, block_address, resend
from django_safe_mail.actions import set_paused
from django_safe_mail.conf import get_conf
from django_safe_mail.lifecycle import decisions, provider_checks, store
from django_safe_mail.models import EmailAttempt
from django_safe_mail.recovery import provider_checks as checks
from django_safe_mail.storage import databases
from django_safe_mail.testing import FakeProvider
from tests.support import PAT, events, fresh, queue, state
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


def lose_a_hundred_answers(outbox_to, **abilities):
    outbox = outbox_to(FakeProvider(**abilities), TIMEOUT=20)
    outbox.server.will(*["accept_then_close"] * 100)
    for number in range(100):
        queue(f"{number}@example.com")
    outbox.deliver()
    return outbox


@pytest.mark.servers
@pytest.mark.parametrize("replays", [True, False])
def test_a_hundred_lost_answers(outbox_to, replays):
    outbox = lose_a_hundred_answers(outbox_to, replays=replays, lookups=not replays)
    for _ in range(12):  # with no time passing: it is each settled doubt that ends the hold
        outbox.reconcile()
    assert EmailAttempt.objects.filter(state="sent").count() == 100
    assert sorted(a.recipients[0] for a in outbox.inbox) == sorted(
        f"{number}@example.com" for number in range(100)
    )


def test_lost_answers_that_nothing_settles_hold_the_rest(outbox_to):
    outbox = lose_a_hundred_answers(outbox_to, replays=False, lookups=False)
    outbox.reconcile()
    assert EmailAttempt.objects.uncertain().count() == len(outbox.inbox) <= 34
    assert EmailAttempt.objects.queued().count() == 100 - len(outbox.inbox)


@pytest.mark.parametrize(("act", "posts"), [("accept_then_close", 1), ("drop", 2)])
def test_a_look_up_goes_first_and_a_miss_is_replayed(outbox_to, act, posts):
    outbox = outbox_to(FakeApi("brevo"), TIMEOUT=20)
    mail = lose_answer(outbox, act)
    records = [{"email": PAT, "tags": [str(mail.pk)]} for _ in outbox.inbox]
    outbox.server.on_lookup = lambda request: request.reply(200, {"transactionalEmails": records})
    outbox.reconcile()
    assert (state(mail), len(outbox.server.sends), len(outbox.inbox)) == ("sent", posts, 1)
    assert mail.provider_checks == 1


def test_no_replay_to_an_address_that_was_blocked_since(outbox):
    mail = lose_answer(outbox, "drop")
    block_address(PAT)
    outbox.reconcile()
    assert (state(mail), outbox.inbox) == ("uncertain", [])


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


def test_a_run_of_checks_reads_only_the_mail_that_it_gets_to(outbox):
    mails = [lose_answer(outbox) for _ in range(2)]
    with CaptureQueriesContext(connection) as queries:
        assert checks.inquire(get_conf().transports["default"], seconds=0)
    reads = [q["sql"] for q in queries if "check_at" in q["sql"] and q["sql"].startswith("SELECT")]
    assert reads
    assert all(sql.endswith("LIMIT 1") for sql in reads)
    assert {state(mail) for mail in mails} == {"uncertain"}


def test_a_database_that_is_down_stops_no_other(outbox, monkeypatch):
    def due(database, transport, real=checks.due):
        if database == "down":
            raise OperationalError
        return real(database, transport)

    mail = lose_answer(outbox)
    monkeypatch.setattr(databases, "all_databases", lambda: ["down", "default"])
    monkeypatch.setattr(databases, "_down_until", {})
    monkeypatch.setattr(checks, "due", due)
    checks.inquire(get_conf().transports["default"])
    assert state(mail) == "sent"
