"""The next mail's envelope behind a final dot. The judge is what the server took."""

import threading
import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_safe_mail.models import EmailAttempt
from django_safe_mail.transports import smtp_chaining
from django_safe_mail.transports.types import Envelope
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, wait_for
from tests.support.raw_smtp import handoff_to, transport_to
from tests.support.stateful_smtp import HANG_UP, SILENCE, StatefulSmtpServer
from tests.worker.support import arrived_once, backlog, states

KIM = "kim@example.com"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(smtp_chaining, "SLOW", 0.2)


@pytest.fixture
def server(enter):
    return enter(StatefulSmtpServer())


@pytest.fixture
def transport(server):
    transport = transport_to(server)
    assert transport.connect(handoff_to(PAT).deadline) is None
    yield transport
    transport.close()


def chain(seconds=20):
    """PAT's hand-off, which names SAM's as the next, and SAM's."""
    second = handoff_to(SAM, seconds)
    following = Envelope(second.id, second.message, SAM)
    return handoff_to(PAT, seconds, next_envelope=following), second


def once(replies):
    """A rule that gives each reply once: by step, for the first mail's dot and what follows."""
    left = dict(replies)
    return lambda s: left.pop(s.step, None) if s.mails or s.step == "dot" else None


def arrivals(server):
    return [address for arrival in server.inbox for address in arrival.recipients]


def test_a_backlog_is_chained_and_each_mail_gets_its_own_reply(outbox_to):
    def rule(session):
        return "550 5.1.1 Who?" if session.address in ("3@example.com", "4@example.com") else None

    outbox = outbox_to(StatefulSmtpServer(rule), CONNECTIONS=1, TIMEOUT=20)
    backlog(10)
    outbox.deliver()
    assert (states(), arrived_once(outbox.server)) == ({"sent": 8, "refused": 2}, 8)
    assert (outbox.server.chained, outbox.server.connections) == (7, 1)
    for mail in EmailAttempt.objects.filter(state="sent"):
        assert mail.recipients[0].provider_id == mail.recipients[0].address
    for arrival in outbox.inbox:
        assert [arrival.message["To"]] == arrival.recipients


@pytest.mark.parametrize("guard", [{"ALLOW_ONLY": ["*@example.com"]}, {"REDIRECT_TO": KIM}])
def test_nothing_is_chained_under_the_staging_guard(outbox_to, configure, guard):
    outbox = outbox_to(StatefulSmtpServer(), CONNECTIONS=1, TIMEOUT=20)
    configure(**guard)
    backlog(4)
    outbox.deliver()
    assert (len(outbox.inbox), outbox.server.chained) == (4, 0)


def test_a_server_that_cannot_chain_turns_it_off_at_no_cost(outbox_to):
    def rule(session):
        return (
            "503 5.5.0 Improper pipelining" if session.step == "dot" and session.has_more else None
        )

    outbox = outbox_to(StatefulSmtpServer(rule), CONNECTIONS=1, TIMEOUT=20)
    backlog(6)
    outbox.deliver()
    assert (arrived_once(outbox.server), outbox.server.chained) == (6, 1)
    assert set(EmailAttempt.objects.values_list("state", "tries")) == {("sent", 1)}
    assert transport_state.read("default").chain_again_at


def test_another_mail_never_goes_to_the_envelope_that_waits(server, transport):
    transport.send(chain()[0])
    assert transport.send(handoff_to(KIM)).verdict == "accepted"
    assert (arrivals(server), wait_for(lambda: server.unfinished)) == ([PAT, KIM], [b""])


def test_closing_sends_no_quit_as_content(server, transport):
    transport.send(chain()[0])
    transport.close()
    assert (arrivals(server), wait_for(lambda: server.unfinished)) == ([PAT], [b""])


def test_a_claim_that_ran_out_sends_no_content(server, transport):
    first, second = chain()
    transport.send(first)
    assert transport.send(replace(second, deadline=0)).verdict == "not started"
    assert transport.send(handoff_to(KIM)).verdict == "accepted"
    assert arrivals(server) == [PAT, KIM]


def test_the_dots_reply_does_not_wait_for_a_stalled_envelope(server, transport, impatient):
    released = threading.Event()

    def stall(session):
        if session.mails and session.step == "rcpt":
            released.wait()

    server.rule = stall
    first, second = chain()
    assert transport.send(first).verdict == "accepted"
    outcome = transport.send(second)
    released.set()
    assert (outcome.verdict, outcome.chaining_failed) == ("accepted", True)
    assert arrivals(server) == [PAT, SAM]


def test_a_slow_reply_turns_chaining_off(server, transport, monkeypatch):
    monkeypatch.setattr(smtp_chaining, "SLOW", 0)
    outcome = transport.send(chain()[0])
    assert (outcome.verdict, outcome.chaining_failed) == ("accepted", True)


def test_a_server_that_stopped_waiting_for_the_content_causes_no_doubt(server, transport):
    converse, sockets = server._converse, []
    server._converse = lambda sock, reader: sockets.append(sock) or converse(sock, reader)
    transport.close()
    first, second = chain()
    transport.send(first)
    sockets[0].shutdown(1)
    assert transport.send(second).verdict == "accepted"
    assert arrivals(server) == [PAT, SAM]


@pytest.mark.parametrize(
    ("replies", "verdict"),
    [
        ({"dot": SILENCE}, "unknown"),
        ({"dot": SILENCE, "mail": "451 later"}, "unknown"),
        ({"dot": SILENCE, "rcpt": "550 5.1.1 Who?"}, "unknown"),
        ({"dot": SILENCE, "mail": "250 2.1.0 Ok", "rcpt": HANG_UP}, "unknown"),
        ({"dot": HANG_UP}, "unknown"),
        ({"dot": "550 5.6.0 Bad\r\n250 ok"}, "unknown"),
        ({"dot": "250 ok\r\n250 again"}, "accepted"),
        ({"dot": "250 ok\r\n550 5.3.4 Too large"}, "accepted"),
        ({"mail": "250 ok\r\n550 5.1.1 Who?\r\n554 No\r\n554 No"}, "accepted"),
        ({"mail": SILENCE}, "unknown"),
        ({"mail": HANG_UP}, "accepted"),
        ({"rcpt": "<html>"}, "accepted"),
    ],
)
def test_replies_out_of_step_are_credited_to_no_mail(
    server, transport, impatient, replies, verdict
):
    server.rule = once(replies)
    first, second = (transport.send(handoff) for handoff in chain())
    assert (first.verdict, second.verdict, second.provider_id) == (verdict, "accepted", SAM)
    assert server.copies(SAM) == 1
    assert first.chaining_failed or second.chaining_failed


def test_a_refusal_of_the_next_mail_is_not_the_dots_however_slowly_the_rest_comes(
    server, transport, monkeypatch
):
    monkeypatch.setattr(smtp_chaining, "SLOW", 0.4)
    monkeypatch.setattr(smtp_chaining, "_SAME_GROUP", 0.01)
    replies = once({"dot": SILENCE, "mail": "451 later"})
    server.rule = lambda s: time.sleep(0.05 * (s.mails and s.step == "rcpt")) or replies(s)
    assert (transport.send(chain()[0]).verdict, arrivals(server)) == ("unknown", [PAT])


@pytest.mark.servers  # each silence is waited out
def test_garbage_behind_the_dot_never_hides_a_delivery_nor_makes_one_up(server, impatient):
    pieces = ["250 ok", "250-ok", "354 go", "451 no", "550 5.1.1 no", "421 bye", "?", "\0"]
    garbage = st.lists(st.sampled_from(pieces), max_size=3).map("\r\n".join) | st.just(HANG_UP)

    @given(st.dictionaries(st.sampled_from(["mail", "rcpt", "data"]), garbage, min_size=1))
    @settings(max_examples=80)
    def check(replies):
        server.rule, transport = once(replies), transport_to(server)
        server.inbox.clear()
        outcomes = [transport.send(handoff) for handoff in chain(seconds=1)]
        transport.close()
        for address, outcome in zip([PAT, SAM], outcomes, strict=True):
            allowed = {"accepted": [1], "unknown": [0, 1]}.get(outcome.verdict, [0])
            assert server.copies(address) in allowed

    check()
