"""A server's limits cost no retry, and give no second copy."""

import threading

import pytest

from django_safe_mail.models import EmailAttempt
from tests.support import PAT, fresh, queue, statuses
from tests.support.raw_smtp import handoff_to, transport_to
from tests.support.stateful_smtp import HANG_UP, StatefulSmtpServer
from tests.worker.support import arrived_once, backlog, holds, states


def all_went_at_no_cost(outbox, count):
    outbox.deliver()
    assert arrived_once(outbox.server) == count
    assert (set(EmailAttempt.objects.values_list("state", "retries")), holds()) == (
        {("sent", 0)},
        {},
    )


@pytest.mark.parametrize("chaining", [True, False])
@pytest.mark.parametrize(
    ("step", "reply"),
    [
        ("dot", "451 Zu viele Nachrichten"),
        ("dot", "421 bye"),
        ("mail", "550 Zu viele Nachrichten"),
        ("mail", HANG_UP),
        ("rcpt", "451 too many messages in this session"),
        ("data", "554 no more"),
    ],
)
def test_a_cap_on_mails_for_each_connection(outbox_to, step, reply, chaining):
    server = StatefulSmtpServer(lambda s: reply if s.step == step and s.mails >= 3 else None)
    outbox = outbox_to(server, CONNECTIONS=1, TIMEOUT=20, CHAINING=chaining)
    backlog(8)
    all_went_at_no_cost(outbox, 8)
    assert server.connections == 3


@pytest.mark.parametrize(
    ("step", "reply"),
    [
        ("mail", "500 what?"),
        ("rcpt", "503 5.5.1 one at a time"),
        ("mail", "554 SMTP synchronization error"),
        ("mail", HANG_UP),
    ],
)
def test_pipelining_that_is_announced_and_refused(outbox_to, step, reply):
    server = StatefulSmtpServer(lambda s: reply if s.step == step and s.has_more else None)
    outbox = outbox_to(server, CONNECTIONS=1, TIMEOUT=20)
    backlog(6)
    all_went_at_no_cost(outbox, 6)
    assert server.connections <= 3


def test_pipelining_stays_on_if_it_was_not_the_cause():
    with StatefulSmtpServer(lambda s: "502 Log in" if s.step == "mail" else None) as server:
        transport, seen = transport_to(server), []
        assert transport.send(handoff_to(PAT)).verdict == "unexplained"
        server.rule = lambda s: seen.append(s.has_more) if s.step == "mail" else None
        assert transport.send(handoff_to(PAT)).verdict == "accepted"
        transport.close()
    assert seen == [True]


@pytest.mark.parametrize(
    ("step", "reply"),
    [
        ("rcpt", "452 Zu viele Empfänger"),
        ("rcpt", "552 5.5.3 Enough"),
        ("rcpt", "421 too many recipients"),
        ("data", "554 Too many recipients"),
        ("dot", "554 Transaction failed: Recipient count exceeds 50."),
    ],
)
def test_a_cap_on_recipients(outbox_to, step, reply):
    def rule(session):
        is_over = len(session.recipients) + (step == "rcpt") > 50
        return reply if session.step == step and is_over else None

    outbox = outbox_to(StatefulSmtpServer(rule), CONNECTIONS=1, TIMEOUT=20)
    queue(*(f"{n}@example.com" for n in range(230)))
    all_went_at_no_cost(outbox, 230)


def test_a_full_mailbox_is_no_cap_on_recipients(outbox_to):
    server = StatefulSmtpServer(
        lambda s: "452 4.2.2 Full" if s.address == "b@example.com" else None
    )
    outbox = outbox_to(server, TIMEOUT=20)
    mail = queue("a@example.com", "b@example.com", "c@example.com")
    outbox.deliver()
    assert list(statuses(mail).values()) == ["accepted", "waiting", "accepted"]
    assert (fresh(mail).tries, mail.retries) == (1, 1)


def test_a_cap_on_mails_at_once(outbox_to):
    places, was_full = threading.Semaphore(3), threading.Event()

    def rule(session):
        if session.step == "dot":
            if not places.acquire(blocking=False):
                was_full.set()
                return "432 4.3.2 Concurrent connections limit exceeded"
            was_full.wait(10)
            places.release()
        return None

    outbox = outbox_to(StatefulSmtpServer(rule), TIMEOUT=20)
    backlog(30)
    all_went_at_no_cost(outbox, 30)
    assert was_full.is_set()


def test_a_run_of_bad_addresses_never_reaches_postfixs_ten_errors(outbox_to):
    server = StatefulSmtpServer(lambda s: "550 5.1.1 Who?" if s.step == "rcpt" else None)
    outbox = outbox_to(server, CONNECTIONS=1, TIMEOUT=20)
    backlog(12)
    outbox.deliver()
    assert (states(), server.commands.count("rcpt"), server.connections) == ({"refused": 12}, 12, 3)
