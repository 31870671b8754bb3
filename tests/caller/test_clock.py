"""In a project's tests, the clock that the test sets is the outbox's too."""

from datetime import UTC, datetime, timedelta

import freezegun
import pytest
import time_machine

from django_safe_mail import send_later
from django_safe_mail.testing import FakeProvider, FlakySmtpServer
from tests.support import fresh, queue, state
from tests.support.builders import report

CLOCKS = {
    "freezegun": freezegun.freeze_time,
    "time-machine": lambda at: time_machine.travel(at, tick=False),
}


@pytest.mark.parametrize(("server", "year"), [(FlakySmtpServer, 2020), (FakeProvider, 2060)])
@pytest.mark.parametrize("stopped_at", CLOCKS.values(), ids=CLOCKS)
def test_scheduled_mail_waits_for_the_tests_clock(outbox_to, stopped_at, server, year):
    outbox = outbox_to(server(), TIMEOUT=20)
    start = datetime(year, 1, 1, tzinfo=UTC)
    with stopped_at(start) as clock:
        now, later, built = queue(), queue(send_at=start + timedelta(days=1)), send_later(report)
        outbox.deliver()
        assert [state(mail) for mail in (now, later, built)] == ["sent", "queued", "sent"]
        clock.move_to(start + timedelta(days=1))
        outbox.reconcile()
    assert (fresh(later).created_at, later.accepted_at) == (start, start + timedelta(days=1))
    assert len(outbox.inbox) == 3


@pytest.mark.servers
@pytest.mark.parametrize("stopped_at", CLOCKS.values(), ids=CLOCKS)
def test_a_hand_off_still_times_out(outbox_to, stopped_at):
    outbox = outbox_to(FlakySmtpServer(), TIMEOUT=0.5)
    outbox.server.will("accept_then_time_out")
    with stopped_at(datetime(2060, 1, 1, tzinfo=UTC)):
        mail = queue()
        outbox.deliver()
    assert state(mail) == "uncertain"
