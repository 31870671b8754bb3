"""The real loop and two real servers, through account faults, outages and failover in any order."""

from collections import Counter
from contextlib import ExitStack

import pytest
from django.conf import settings as django_settings
from django.db import transaction
from django.test import override_settings
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from django_safe_mail.actions import set_paused
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider, FlakySmtpServer, Outbox
from tests.worker.support import queue_from

transports = st.sampled_from(["default", "backup"])
moods = st.sampled_from(["accept", "refuse_account", "down", "drop", "accept_then_close"])


class Routing(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = stack = ExitStack()
        stack.enter_context(block := transaction.atomic())
        block._from_testcase = True  # so that mail may be delivered inside it
        self.outbox = stack.enter_context(Outbox(FlakySmtpServer(), TIMEOUT=20, CONNECTIONS=2))
        self.servers = {
            "default": self.outbox.server,
            "backup": stack.enter_context(FakeProvider()),
        }
        own = django_settings.SAFE_MAIL["TRANSPORTS"]["default"] | {"FALLBACK": "backup"}
        backup = self.servers["backup"].transport() | {"LIVE_IN_TESTS": True, "CONNECTIONS": 2}
        safe_mail = {"TRANSPORTS": {"default": own, "backup": backup}, "RETRY_DELAYS": [60] * 9}
        stack.enter_context(override_settings(SAFE_MAIL=safe_mail))
        self.count = 0

    def teardown(self):
        try:
            self.all_goes_once_all_is_mended()
        finally:
            transaction.set_rollback(True)
            self.stack.close()

    @rule(sender=st.sampled_from(["a@example.com", "b@example.com"]), count=st.integers(1, 4))
    def send(self, sender, count):
        for _ in range(count):
            self.count += 1
            queue_from(sender, f"{self.count}@example.com")
        self.outbox.deliver()

    @rule(transport=transports, mood=moods)
    def change_mood(self, transport, mood):
        (server := self.servers[transport]).stop()
        if mood != "down":
            server.always(mood)
            server.start()

    @rule(transport=transports, paused=st.booleans())
    def pause(self, transport, paused):
        set_paused(transport, paused, by="")

    @rule(seconds=st.sampled_from([1, 31, 700]))
    def wait_and_reconcile(self, seconds):
        self.outbox.advance(seconds)
        self.outbox.reconcile()

    @invariant()
    def nothing_goes_twice_and_nothing_is_given_up(self):
        inboxes = (arrival for server in self.servers.values() for arrival in server.inbox)
        copies = Counter(arrival.recipients[0] for arrival in inboxes)
        assert set(copies.values()) <= {1}
        for mail in EmailAttempt.objects.all():
            possible = (
                {"sent", "uncertain"} if copies[mail.addresses()[0]] else {"queued", "uncertain"}
            )
            assert (mail.state in possible, mail.transport) == (True, "default")

    def all_goes_once_all_is_mended(self):
        for transport in self.servers:
            self.change_mood(transport, "accept")
            self.pause(transport, False)
        self.wait_and_reconcile(700)
        self.nothing_goes_twice_and_nothing_is_given_up()
        assert not EmailAttempt.objects.queued()


@pytest.mark.servers
def test_no_order_of_faults_sends_twice_or_gives_up(db):
    # Shrinking would start servers for minutes.
    quick = settings(max_examples=12, stateful_step_count=15, phases=[Phase.generate])
    run_state_machine_as_test(Routing, settings=quick)
