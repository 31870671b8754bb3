"""What each SMTP reply proves, against a server that says exactly what the test tells it to."""

import socket
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.transports.smtp_conversation import Conversation
from tests.support import PAT, SAM, fresh, last_report, queue, state, statuses
from tests.support.raw_smtp import CLOSE, RawSmtpServer, drip, hand_over


@pytest.mark.parametrize("pipelining", [True, False])
@pytest.mark.parametrize(
    ("step", "reply", "verdict", "phase"),
    [
        ("greeting", b"554 go away\r\n", "fault", "connect"),
        ("greeting", CLOSE, "fault", "connect"),
        ("mail", b"451 later\r\n", "fault", "mail"),
        ("mail", b"530 log in first\r\n", "fault", "mail"),
        ("mail", b"550 5.4.5 Daily sending quota exceeded\r\n", "unexplained", "mail"),
        ("mail", b"552 too large\r\n", "permanent", "mail"),
        ("rcpt", b"421 closing\r\n", "fault", "rcpt"),
        ("rcpt", b"554 5.7.1 Relay access denied\r\n", "unexplained", "rcpt"),
        ("rcpt", b"550 relay not permitted\r\n", "unexplained", "rcpt"),
        ("rcpt", b"550 5.1.1 <a@privaterelay.example>: user unknown\r\n", "permanent", "rcpt"),
        ("rcpt", b"550 5.1.1 User unknown in relay recipient table\r\n", "permanent", "rcpt"),
        ("rcpt", b"550 5.1.1 <throttle@example.com>: user unknown\r\n", "permanent", "rcpt"),
        ("rcpt", b"450 later\r\n", "temporary", "rcpt"),
        ("rcpt", b"552 5.5.3 Too many recipients\r\n", "unexplained", "rcpt"),
        ("rcpt", b"550 no such user\r\n", "permanent", "rcpt"),
        ("rcpt", b"what?\r\n", "fault", "rcpt"),
        ("data", CLOSE, "fault", "data"),
        ("data", b"554 no\r\n", "unexplained", "data"),
        ("data", b"354 go on\r\n550 out of step\r\n", "fault", "data"),
        ("dot", b"250-one\r\n250 two\r\n", "accepted", "reply"),
        ("dot", b"251 forwarded\r\n", "accepted", "reply"),
        ("dot", b"451 later\r\n", "unexplained", "reply"),
        ("dot", b"554 spam\r\n", "unexplained", "reply"),
        ("dot", b"421 closing\r\n", "fault", "reply"),
        ("dot", CLOSE, "unknown", "reply"),
        ("dot", b"<html>502</html>\r\n", "unknown", "reply"),
        ("dot", b"354 again?\r\n", "unknown", "reply"),
        ("dot", b"250-one\r\n550 two\r\n", "unknown", "reply"),
        ("dot", b"5000 no\r\n", "unknown", "reply"),
        pytest.param("dot", b"250 " + b"x" * 99_999, "unknown", "reply", id="endless"),
        ("quit", b"what?\r\n", "accepted", "reply"),
    ],
)
def test_what_a_reply_proves(pipelining, step, reply, verdict, phase):
    with RawSmtpServer(pipelining, **{step: reply}) as server:
        outcome = hand_over(server)
    assert (outcome.verdict, outcome.phase) == (verdict, phase)
    assert len(server.inbox) == (phase == "reply")


def test_garbage_after_the_dot_is_never_taken_for_proof():
    pieces = st.sampled_from([b"250", b"550", b"451", b" ", b"-", b"\r\n", b"\n", b"\0", b"\xff"])
    with RawSmtpServer(closes_after_dot=True) as server:

        @given(st.lists(pieces | st.binary(max_size=4), min_size=1).map(b"".join))
        @settings(max_examples=150)
        def check(reply):
            server.replies["dot"] = reply
            outcome = hand_over(server)
            assert outcome.reply.encode()
            if outcome.verdict != "unknown":
                assert b"\n" in reply
                assert reply[:1] in (b"2" if outcome.verdict == "accepted" else b"45")

        check()


@pytest.mark.parametrize(("step", "verdict"), [("greeting", "fault"), ("dot", "unknown")])
def test_a_server_that_drips_cannot_outlast_the_deadline(step, verdict):
    with RawSmtpServer(**{step: drip(b"250 " + b"x" * 100 + b"\r\n")}) as server:
        outcome = hand_over(server, seconds=1)
    assert outcome.verdict == verdict
    assert "Timeout" in outcome.reply


def test_a_refusal_in_mid_upload_is_read():
    def refuse_early(connection):
        connection.sendall(b"354 go on\r\n")
        connection.recv(100)
        connection.sendall(b"552 too large\r\n")
        connection.shutdown(socket.SHUT_RDWR)
        raise ConnectionError

    with RawSmtpServer(data=refuse_early) as server:
        outcome = hand_over(server, body="line\n" * 4_000_000)
    assert outcome.phase == "upload"
    assert outcome.verdict in ("permanent", "fault")  # a reset can overtake the reply


def test_a_worker_that_was_frozen_before_the_dot_sends_nothing(monkeypatch):
    offer = Conversation._send_envelope

    def offer_and_freeze(conversation):
        offer(conversation)
        time.sleep(max(0, conversation._wire.deadline - time.monotonic()))

    monkeypatch.setattr(Conversation, "_send_envelope", offer_and_freeze)
    with RawSmtpServer() as server:
        assert hand_over(server, seconds=0.5).verdict == "fault"
        assert hand_over(server, seconds=0).verdict == "not started"
    assert not server.inbox


def test_commands_are_pipelined_where_that_is_offered():
    def count_commands(connection):
        lines = connection.recv(4096, socket.MSG_PEEK).count(b"\n")
        seen.append(lines)

    for pipelining, expected in [(True, 3), (False, 1)]:
        seen = []
        with RawSmtpServer(pipelining) as server:
            ehlo = server.replies["ehlo"]
            server.replies["ehlo"] = lambda c, ehlo=ehlo: c.sendall(ehlo) or count_commands(c)
            hand_over(server)
        assert seen == [expected]


def test_the_reply_queue_id_and_timings_are_kept(smtp):
    mail = queue()
    smtp.deliver()
    report = last_report(mail)
    assert (report["reply"], report["tls"]) == ("250 2.0.0 Ok: queued as Q1", False)
    assert report["timings"].keys() == {"connect", "upload", "reply", "total"}
    assert fresh(mail).recipients[0].provider_id == "Q1"
    assert mail.created_at <= mail.handoff_started_at <= mail.accepted_at


def test_one_accepted_and_one_refused_is_sent_with_the_refusal_on_record(smtp):
    smtp.server.will("refuse", to=SAM)
    mail = queue(PAT, SAM)
    smtp.deliver()
    assert statuses(mail) == {PAT: "accepted", SAM: "refused"}
    assert (mail.state, mail.has_failures) == ("sent", True)
    assert mail.recipients[1].reply.startswith("550 5.1.1")


def test_a_retry_goes_only_to_those_who_were_deferred(smtp):
    smtp.server.will("defer", to=SAM)
    mail = queue(PAT, SAM)
    smtp.deliver()
    smtp.advance(100)
    smtp.deliver()
    first, second = smtp.inbox
    assert (first.recipients, second.recipients, state(mail)) == ([PAT], [SAM], "sent")
    assert first.content == second.content


def test_a_thousand_recipients(smtp):
    queue(*(f"{n}@example.com" for n in range(1000)))
    smtp.deliver()
    assert [len(arrival.recipients) for arrival in smtp.inbox] == [1000]


@pytest.mark.parametrize("limit", [1, 10])
def test_a_connection_that_the_server_ended_costs_nothing(outbox_to, limit):
    outbox = outbox_to(RawSmtpServer(mails_per_connection=limit), CONNECTIONS=1, TIMEOUT=20)
    mails = [queue(f"{n}@example.com") for n in range(25)]
    outbox.deliver()
    assert {(state(mail), mail.tries) for mail in mails} == {("sent", 1)}
    assert (len(outbox.inbox), outbox.server.connections) == (25, -(-25 // limit))


def test_a_refused_mail_does_not_disturb_the_next_on_its_connection(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), CONNECTIONS=1, TIMEOUT=20)
    outbox.server.will("refuse")
    mails = [queue(PAT), queue(SAM)]
    outbox.deliver()
    assert [state(mail) for mail in mails] == ["refused", "sent"]
