"""The guards that everything else rests on."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import IntegrityError, OperationalError, connection, transaction

from django_safe_mail import resend
from django_safe_mail.lifecycle import handoffs, store
from django_safe_mail.lifecycle.evidence import revise_with_successors
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.testing.factories import EmailAttemptFactory
from django_safe_mail.transports.types import Outcome, Verdict
from tests.support import PAT, SAM, at_once, events, fresh, queue, state

TIMEOUT = timedelta(seconds=120)


def report(mail, verdict, token=None):
    outcome, token = Outcome(verdict, "reply"), token or mail.claim_token
    return revise_with_successors(mail, lambda m: handoffs.report(m, token, [PAT], outcome))


def test_a_claim_needs_the_version_that_was_read(smtp):
    smtp.server.will("defer", to=SAM)
    mail = queue(PAT, SAM)
    read_earlier = EmailAttempt.objects.get()
    smtp.deliver()
    assert state(mail) == "queued"
    assert store.commit([handoffs.claim(read_earlier, uuid4(), TIMEOUT)]) == []
    assert len(events(mail, "claimed")) == 1


def test_a_result_needs_the_claims_token_and_counts_once(smtp):
    mail = EmailAttemptFactory(state="claimed", to=[PAT])
    assert report(mail, Verdict.TEMPORARY, token=uuid4()) is None
    assert report(mail, Verdict.UNKNOWN)
    assert report(mail, Verdict.TEMPORARY) is None
    assert state(mail) == "uncertain"


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [(Verdict.ACCEPTED, "sent"), (Verdict.TEMPORARY, "queued"), (Verdict.PERMANENT, "refused")],
)
def test_a_stale_claim_is_doubt_until_its_holder_reports(smtp, verdict, expected):
    mail = EmailAttemptFactory(state="claimed", to=[PAT])
    smtp.reconcile()
    assert state(mail) == "claimed"
    smtp.advance(241)
    smtp.reconcile()
    assert (state(mail), smtp.inbox) == ("uncertain", [])
    report(mail, verdict)
    assert state(mail) == expected


def test_late_proof_of_not_sent_does_not_count_after_a_replay(smtp):
    mail = EmailAttemptFactory(state="claimed", to=[PAT])
    smtp.advance(241)
    smtp.reconcile()
    EmailAttempt.objects.update(was_replayed=True)
    report(mail, Verdict.TEMPORARY)
    assert state(mail) == "uncertain"


@pytest.mark.parametrize(("verdict", "copies"), [(Verdict.ACCEPTED, 0), (Verdict.TEMPORARY, 1)])
def test_a_late_result_after_a_resend(smtp, verdict, copies):
    mail = EmailAttemptFactory(state="claimed", to=[PAT])
    smtp.advance(241)
    smtp.reconcile()
    resend(mail)
    report(mail, verdict)
    smtp.advance(3600)
    smtp.deliver()
    assert len(smtp.inbox) == copies


@pytest.mark.parametrize("new_state", ["claimed", "sent", "refused", "nonsense"])
def test_the_database_rejects_a_state_without_its_marks(smtp, new_state):
    queue()
    with pytest.raises(IntegrityError), transaction.atomic():
        EmailAttempt.objects.update(state=new_state)


@pytest.mark.django_db(transaction=True)
def test_eight_workers_released_at_once_deliver_once(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), WORKERS=8, TIMEOUT=20)
    for count in (1, 41):
        while EmailAttempt.objects.count() < count:
            queue(f"{uuid4()}@example.com")
        at_once(8, lambda number: outbox.deliver())
        assert len(outbox.inbox) == len({a.recipients[0] for a in outbox.inbox}) == count


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("write", [1, 2], ids=["claim", "outcome"])
@pytest.mark.parametrize("commits", [False, True])
def test_a_dropped_database_connection_repeats_only_the_write(smtp, monkeypatch, write, commits):
    real_write, calls = store.write, []

    def write_and_drop(changes):
        calls.append(changes)
        if len(calls) != write:
            return real_write(changes)
        if commits:
            before = dict(vars(changes[0].attempt))
            real_write(changes)
            vars(changes[0].attempt).update(before)
        if connection.vendor != "sqlite":
            connection.connection.close()
        raise OperationalError("the connection is lost")

    mail = queue()
    monkeypatch.setattr(store, "write", write_and_drop)
    smtp.deliver()
    assert (state(mail), len(smtp.inbox)) == ("sent", 1)


@pytest.mark.django_db(transaction=True)
def test_a_database_that_is_away_for_a_moment_is_waited_for(smtp):
    failures = [OperationalError()] * 3

    def fail_at_first(execute, *arguments):
        if failures:
            raise failures.pop()
        return execute(*arguments)

    mail = queue()
    with connection.execute_wrapper(fail_at_first):
        smtp.deliver()
    assert (fresh(mail).state, failures) == ("sent", [])
