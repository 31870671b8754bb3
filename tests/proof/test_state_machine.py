"""The real lifecycle, in every order that Hypothesis can think of, against a model server."""

from collections import Counter
from contextlib import ExitStack, suppress
from copy import copy
from datetime import timedelta
from functools import partial
from itertools import product
from typing import NamedTuple
from unittest import mock
from uuid import uuid4

import pytest
from django.core.mail import EmailMessage
from django.db import transaction
from django.db.models import Q
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_safe_mail import mail_options, send_later
from django_safe_mail.conf import get_conf
from django_safe_mail.exceptions import DecisionRefused
from django_safe_mail.lifecycle import (
    decisions,
    erasure,
    evidence,
    handoffs,
    provider_checks,
    store,
)
from django_safe_mail.models import EmailAttempt, State, Status
from django_safe_mail.models.attempt import UNSENT_STATES, UNSETTLED_STATES
from django_safe_mail.recovery import retention, sweep
from django_safe_mail.storage import clock, contents
from django_safe_mail.transports.types import Evidence, Fate, Handoff, Verdict
from django_safe_mail.worker import breaker, loop, recording, transport_state
from django_safe_mail.worker.loop import Worker
from django_safe_mail.worker.recording import Answered, Entry, Job
from tests.support import PAT, SAM

from .model_server import ENDINGS, REPLAY_WINDOW, ModelServer

KIM = "kim@example.com"
TIMEOUT = timedelta(seconds=120)
DAY = 86400
DECISIONS = ["dismiss", "mark_sent", "cancel", "send_now", "ask_provider"]

keys = st.sampled_from(["invoice", "invoice", None])
audiences = st.sampled_from([(PAT, SAM), (PAT,), (PAT, SAM, KIM)])
endings = st.sampled_from(list(ENDINGS))
refusals = st.sampled_from(
    [
        *[{}] * 3,
        {SAM: Verdict.TEMPORARY},
        {SAM: Verdict.PERMANENT},
        {SAM: Verdict.TEMPORARY, PAT: Verdict.PERMANENT},
    ]
)
# An index, taken modulo the number of candidates. These count from the newest.
picks = st.integers(0, 5)
reporters = st.sampled_from(["this try", "the try before", "nobody", "this try"])
rarely = st.sampled_from([False, False, False, True])


def pick(candidates, index):
    return candidates[-1 - index % len(candidates)]


def letter(*to):
    return EmailMessage("Invoice", "Hello.", to=to)


class Promise(NamedTuple):
    """What was committed. Mails with one `occasion` are the same mail to their reader."""

    occasion: object
    addresses: tuple[str, ...]


class Lifecycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = 1_800_000_000.0
        self.stack = ExitStack()
        self.stack.enter_context(mock.patch.object(clock, "seconds", self.seconds))
        self.stack.enter_context(transaction.atomic())
        self.stack.enter_context(mock.patch.object(loop, "open_transactions", list))
        self.server = ModelServer()
        self.promises = {}
        self.second_copies_allowed = Counter()
        self.resends = set()
        self.vouched_for = set()
        self.last_seen = {}
        self.rows = []
        self.read_ahead = []
        self.unstarted = []
        self.results = []

    def teardown(self):
        transaction.set_rollback(True)
        self.stack.close()

    def seconds(self):
        return self.now

    def in_state(self, *states):
        return [row for row in self.rows if row.state in states]

    def may_arrive(self, occasion):
        return any(
            self.promises[row.pk].occasion == occasion and row.state not in UNSENT_STATES
            for row in self.last_seen.values()
        )

    # The application.

    @initialize(key=keys, to=audiences, ending=endings, turned_away=refusals, reporter=reporters)
    def send_and_try_the_first(self, key, to, ending, turned_away, reporter):
        self.send(key, to, later=False, rolls_back=False)
        self.the_promise_holds()
        self.try_when_due(0, ending, turned_away, reporter)

    @precondition(lambda self: len(self.in_state(State.QUEUED, State.RENDERING)) < 2)
    @rule(key=keys, to=audiences, later=rarely, rolls_back=rarely)
    def send(self, key, to, later, rolls_back):
        with transaction.atomic(), mail_options(key=key) as block:
            send_later(letter, *to) if later else letter(*to).send()
            transaction.set_rollback(rolls_back)
        if block.suppressed:
            assert self.may_arrive((key, to)), "suppressed, though no other mail stands for it"
        elif not rolls_back:
            (mail,) = block.queued
            self.promises[mail.pk] = Promise((key or mail.pk, to), to)

    # Workers. One that crashes is one whose next step is never taken.

    @precondition(lambda self: self.in_state(State.RENDERING))
    @rule(index=picks, works=st.booleans())
    def build_when_due(self, index, works):
        mail = copy(pick(self.in_state(State.RENDERING), index))
        self._wait_for(mail)
        with ExitStack() as stack:
            if not works:
                stack.enter_context(mock.patch(f"{__name__}.letter", side_effect=ValueError))
            Worker([], inline=True, only=Q(pk=mail.pk)).run()
        mail.refresh_from_db()
        if mail.state == State.CANCELLED:
            assert self.may_arrive(self.promises[mail.pk].occasion)

    @precondition(lambda self: self.in_state(State.QUEUED, State.CLAIMED))
    @rule(index=picks)
    def claim(self, index):
        """From a reading of any age."""
        self._claim(pick(self.read_ahead, index))

    @precondition(lambda self: self.unstarted)
    @rule(index=picks, ending=endings, turned_away=refusals)
    def hand_over(self, index, ending, turned_away):
        job = pick(self.unstarted, index)
        self.unstarted = [other for other in self.unstarted if other is not job]
        route = job.attempt.handoff_transport
        outcome = self.server.receive(job.handoff, self.now, ending, turned_away, route)
        self.results.append((job, outcome))

    @precondition(lambda self: self.results)
    @rule(index=picks)
    def report(self, index):
        """However late, and perhaps again, as after a commit whose answer was lost."""
        job, outcome = pick(self.results, index)
        if job.handoff.is_replay:
            hold, envelope = job.attempt.replay_until, job.handoff.recipients
            end = partial(provider_checks.end_replay, hold=hold, envelope=envelope, outcome=outcome)
            evidence.revise_with_successors(job.attempt, end)
        else:
            mail, route = job.attempt, job.attempt.handoff_transport
            made = breaker.Try(outcome, job.handoff.recipients, mail.sender, mail.refused_at)
            held = bool(breaker.count(transport_state.read(route), [made], 3).hold_on(mail.sender))
            won, _ = recording.record([Answered(job, outcome, held)], [])
            if held and made.verdict is Verdict.UNEXPLAINED:
                assert all(change.after != State.REFUSED for change in won), "given up in a hold"

    @precondition(lambda self: self.in_state(State.QUEUED))
    @rule(index=picks, ending=endings, turned_away=refusals, reporter=reporters)
    def try_when_due(self, index, ending, turned_away, reporter):
        """The three steps above in a row, so that long histories are common."""
        mail = pick(self.in_state(State.QUEUED), index)
        self._wait_for(mail)
        if self._claim(mail):
            self._finish_newest(ending, turned_away, reporter)

    def _finish_newest(self, ending, turned_away, reporter):
        self.hand_over(0, ending, turned_away)
        if reporter != "nobody":
            self.report(0 if reporter == "this try" else 1)

    def _wait_for(self, mail):
        self.now = max(self.now, mail.due_at.timestamp() + 1)

    def _claim(self, reading):
        mail = copy(reading)
        route = "backup" if transport_state.read("default").hold_on(mail.sender) else "default"
        if not (claim := handoffs.claim(mail, uuid4(), TIMEOUT, route, route)):
            return False
        job = self._job(mail, claim.fields["claim_token"], mail.addresses(Status.WAITING))
        won, _ = recording.record([], [Entry(claim, job)])
        self.unstarted += [job] * len(won)
        return bool(won)

    def _job(self, mail, token, envelope, is_replay=False):
        message = contents.message_of(mail)
        deadline = self.now + TIMEOUT.total_seconds()
        return Job(mail, Handoff(mail.pk, token, message, envelope, deadline, is_replay))

    # Time and recovery.

    @rule(seconds=st.sampled_from([250, 100, 250, 100, DAY, 4 * DAY]), sweeps=st.booleans())
    def wait(self, seconds, sweeps):
        self.now += seconds
        if sweeps:
            sweep.sweep()

    @precondition(lambda self: self.in_state(State.CLAIMED))
    @rule()
    def sweep_once_claims_are_stale(self):
        self.wait(2 * TIMEOUT.total_seconds(), sweeps=True)
        assert not EmailAttempt.objects.filter(state=State.CLAIMED).exists()

    @precondition(lambda self: any(row.settled_at for row in self.rows))
    @rule(days=st.sampled_from([0, 0, 0, 8, 91]))
    def prune(self, days):
        self.now += days * DAY
        retention.prune()

    @precondition(lambda self: self.in_state(State.CLAIMED, State.UNCERTAIN))
    @rule(index=picks, next_day=rarely, ending=endings, stalls=rarely, reporter=reporters)
    def sweep_and_replay(self, index, next_day, ending, stalls, reporter):
        mail = copy(pick(self.in_state(State.CLAIMED, State.UNCERTAIN), index))
        self.wait(DAY if next_day else 250, sweeps=True)
        mail.refresh_from_db()
        envelope = provider_checks.replay_envelope(mail, mail.handoff_transport, REPLAY_WINDOW)
        if envelope and store.commit([provider_checks.begin_replay(mail, TIMEOUT)]):
            self.unstarted.append(self._job(mail, mail.claim_token, envelope, is_replay=True))
            if not stalls:
                self._finish_newest(ending, {}, reporter)

    @precondition(lambda self: self.in_state(State.UNCERTAIN))
    @rule(index=picks, indexed=st.sets(st.sampled_from([PAT, SAM, KIM])))
    def look_up(self, index, indexed):
        """The provider's search lags behind, so it finds only the `indexed` addresses."""
        mail = pick(self.in_state(State.UNCERTAIN), index)
        found = [Evidence(a) for a in sorted(indexed) if self.server.copies[mail.pk, a]]
        end = partial(provider_checks.end_lookup, found=found, failure="", counts=True)
        evidence.revise_with_successors(mail, end)

    @precondition(lambda self: self.server.copies)
    @rule(index=picks, fate=st.sampled_from(Fate))
    def webhook(self, index, fate):
        mail_id, address = pick(list(self.server.copies), index)
        evidence.record_webhook(self.last_seen[mail_id], Evidence(address, fate))

    @precondition(lambda self: self.server.rejected)
    @rule(index=picks)
    def rejection_event(self, index):
        mail_id, address = pick(self.server.rejected, index)
        evidence.record_webhook(self.last_seen[mail_id], Evidence(address, Fate.REJECTED))

    # People.

    @precondition(lambda self: self.in_state(*UNSETTLED_STATES))
    @rule(index=picks, name=st.sampled_from(DECISIONS))
    def decide(self, index, name):
        mail = pick(self.in_state(*UNSETTLED_STATES), index)
        with suppress(DecisionRefused):
            getattr(decisions, name)(mail)
            if name == "mark_sent":
                self.vouched_for.add(mail.pk)

    @precondition(lambda self: self.in_state(*decisions.resend.states))
    @rule(index=picks)
    def resend(self, index):
        mail = pick(self.in_state(*decisions.resend.states), index)
        occasion, addresses = self.promises[mail.pk]
        with suppress(DecisionRefused):
            successor = decisions.resend(mail).find_successor()
            self.resends.add(successor.pk)
            have_it = {
                r.address for r in mail.recipients if r.status == Status.ACCEPTED and not r.bounced
            }
            assert not set(successor.addresses()) & have_it
            # Whoever resends mail that certainly went to nobody has not asked for two copies.
            if self.may_arrive(occasion):
                self.second_copies_allowed[occasion] += 1
            self.promises[successor.pk] = Promise(occasion, successor.addresses() or addresses)

    @precondition(lambda self: len(self.rows) > 3)
    @rule()
    def erase_an_address(self):
        erasure.erase_address(SAM)

    # The promise.

    @invariant()
    def the_promise_holds(self):
        found = EmailAttempt.objects.in_bulk()
        self._nothing_committed_vanishes(found)
        self.rows = [found[mail_id] for mail_id in self.promises if mail_id in found]
        for row in self.rows:
            self._labels_are_true(row)
            before = self.last_seen.get(row.pk)
            if not before or before.version != row.version:
                self._open_mail_can_still_be_sent(row)
                self.read_ahead += [row] * (row.state == State.QUEUED)
            self.last_seen[row.pk] = row
        self._nobody_has_it_twice()
        self._a_key_admits_one_mail()

    def _nothing_committed_vanishes(self, found):
        assert found.keys() <= self.promises.keys(), "a mail outlived its rollback"
        for mail_id in self.promises.keys() - found.keys():
            assert self.last_seen[mail_id].settled_at <= clock.now() - get_conf().keep_history

    def _open_mail_can_still_be_sent(self, row):
        if row.is_rendered and not row.settled_at:
            assert contents.message_of(row)
            assert row.state == State.CLAIMED or row.addresses(Status.WAITING, Status.UNKNOWN)
        if row.settled_at:
            assert not row.addresses(Status.WAITING)

    def _labels_are_true(self, row):
        addresses = self.promises[row.pk].addresses if row.is_rendered else ()
        for address, recipient in zip(addresses, row.recipients, strict=True):
            arrived = self.server.copies[row.pk, address]
            if recipient.status == Status.ACCEPTED:
                assert arrived or row.pk in self.vouched_for, "labelled as sent, and lost"
            elif arrived:
                in_doubt = row.state == State.CLAIMED or recipient.status == Status.UNKNOWN
                assert in_doubt, "labelled as not sent, and it arrived"
            assert not (arrived and row.state in UNSENT_STATES)

    def _nobody_has_it_twice(self):
        by_reader = Counter()
        for (mail_id, address), count in self.server.copies.items():
            assert count == 1, "one mail was handed over twice"
            by_reader[self.promises[mail_id].occasion, address] += count
        for (occasion, _), count in by_reader.items():
            assert count <= 1 + self.second_copies_allowed[occasion], "two mails for one occasion"

    def _a_key_admits_one_mail(self):
        occasions = [
            self.promises[row.pk].occasion
            for row in self.last_seen.values()
            if row.is_rendered and row.state not in UNSENT_STATES and row.pk not in self.resends
        ]
        assert len(occasions) == len(set(occasions))


@pytest.fixture(autouse=True)
def _outbox(outbox_in_memory, configure):
    configure(RETRY_DELAYS=[60], TRANSPORTS={"default": {"FALLBACK": "backup"}, "backup": {}})


def test_the_promise_holds_in_any_order_of_events():
    run_state_machine_as_test(Lifecycle, settings=settings(max_examples=75, stateful_step_count=35))


@pytest.mark.parametrize("first_ending", ENDINGS)
def test_the_promise_holds_whatever_came_before_a_try_that_arrives(first_ending):
    """The races between two tries are too narrow for a short random search to be sure of them."""
    for first_reporter, reporter, next_day in product(
        ["this try", "nobody"], ["this try", "the try before"], [False, True]
    ):
        machine = Lifecycle()
        try:
            machine.send_and_try_the_first(None, (PAT, SAM), first_ending, {}, first_reporter)
            machine.the_promise_holds()
            if machine.in_state(State.QUEUED):
                machine.try_when_due(0, "accepted", {}, reporter)
            elif machine.in_state(State.CLAIMED, State.UNCERTAIN):
                machine.sweep_and_replay(0, next_day, "accepted", False, reporter)
            machine.the_promise_holds()
        finally:
            machine.teardown()
