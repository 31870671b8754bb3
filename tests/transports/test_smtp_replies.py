"""Which refusals are final. The replies are real servers', and the verdicts model-labelled."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_safe_mail.transports import deadline
from django_safe_mail.transports.smtp_replies import judge, queue_id
from django_safe_mail.transports.smtp_wire import Reply
from tests.support import PAT, SAM, fresh, queue
from tests.support.raw_smtp import RawSmtpServer, drip, hand_over

SHOP = "shop@example.com"
PHASES = ["mail", "rcpt", "data", "reply"]
ROWS = [
    json.loads(line)
    for line in Path(__file__).with_name("smtp_replies.jsonl").read_text().splitlines()
]
WAITS = {"fault", "unexplained", "busy"}
RIGHT = {"refused": {"permanent"}, "uncertain": {"unknown"}, "sent": {"accepted"}}


def reply(line):
    return Reply(int(line[:3]), line[4:])


def verdict(line, phase, recipients=(PAT,)):
    return judge(reply(line), phase, SHOP, recipients)


def test_the_replies_of_real_servers():
    with RawSmtpServer() as server:
        proper = server.replies
        for row in ROWS:
            server.replies = proper | {row["phase"]: f"{row['reply']}\r\n".encode()}
            outcome = hand_over(server)
            assert outcome.verdict in RIGHT.get(row["right"], WAITS), row
            assert (outcome.reply, outcome.provider_id) == (row["reply"], row.get("queue_id", ""))


@pytest.mark.parametrize("phase", PHASES)
def test_a_fault_of_the_account_is_not_final_at_any_phase(phase):
    for row in ROWS:
        if row["right"].startswith("hold"):
            assert verdict(row["reply"], phase) != "permanent", row


@given(st.integers(500, 599), st.sampled_from(["", "5.0.0 ", "5.7.1 "]), st.text())
def test_words_that_we_do_not_know_are_never_final(code, status, words):
    assert all(verdict(f"{code} {status}? {words}", phase) != "permanent" for phase in PHASES)


@pytest.mark.parametrize(
    ("phase", "line", "expected"),
    [
        ("rcpt", "550 5.1.1 Boîte inconnue", "permanent"),
        ("rcpt", "550 5.1.2 Host unknown", "permanent"),
        ("rcpt", "501 5.1.3 Bad recipient address syntax", "permanent"),
        ("rcpt", "551 5.1.6 Moved", "permanent"),
        ("rcpt", "556 5.1.10 Null MX", "permanent"),
        ("rcpt", "550 5.2.1 Disabled", "permanent"),
        ("rcpt", "552 5.2.2 Full", "permanent"),
        ("rcpt", "550 sorry, no mailbox here by that name (#5.1.1)", "permanent"),
        ("rcpt", "550 Unrouteable address", "permanent"),
        ("rcpt", "550 <sender@example.com>... User unknown", "permanent"),
        ("rcpt", f"550 User <{PAT}> not found", "permanent"),
        ("rcpt", "550 No such person at this address.", "permanent"),
        ("rcpt", "550 5.1.1 User unknown in relay recipient table", "permanent"),
        ("rcpt", "550 5.2.1 This account is disabled. https://example.org/login", "permanent"),
        ("rcpt", f"550 5.1.1 <{PAT}>: unbekannt (von {SHOP})", "permanent"),
        ("reply", "550 5.2.3 Message too large for this sender", "permanent"),
        ("reply", "552 5.3.4 Nachricht zu groß", "permanent"),
        ("reply", "550 5.3.4 This account is blocked", "unexplained"),
        ("reply", "451 4.4.397 Error communicating with target host", "unknown"),
        ("reply", "451 4.3.0 Fehlgeschlagen: 421 4.4.2 Verbindung verloren", "unknown"),
        ("reply", "451 4.3.0 read tcp 10.0.0.2:25: i/o timeout", "unknown"),
        ("reply", "554 5.0.0 Transaction failed: write: broken pipe", "unknown"),
        ("reply", "451 Connection reset by peer", "unknown"),
        ("rcpt", "550 5.1.2 Host daily.example not found", "permanent"),
        ("reply", "421 4.4.2 proxy.example.com Error: timeout exceeded", "fault"),
        ("reply", "550 5.1.1 Gone", "permanent"),
        ("mail", "552 5.3.4 Message size exceeds fixed limit", "permanent"),
        ("reply", "554 5.6.0 Malformed MIME", "permanent"),
        ("mail", "550 5.1.1 User unknown", "unexplained"),
        ("reply", "550 User unknown", "unexplained"),
        ("reply", "550 5.2.1 Disabled", "unexplained"),
        ("reply", "552 Storage allocation exceeded", "unexplained"),
        ("rcpt", "550 5.7.1 User unknown", "unexplained"),
        ("rcpt", "550 5.1.0 Sender address rejected: User unknown", "unexplained"),
        ("rcpt", "550 5.1.1 Sender address rejected: User unknown", "unexplained"),
        ("rcpt", f"550 5.1.1 <{SHOP}>: Absender unbekannt", "unexplained"),
        ("rcpt", "550 Unrouteable address\nSender verify failed", "unexplained"),
        ("rcpt", "550 5.1.100 Unheard of", "unexplained"),
        ("rcpt", "451 Please try later", "temporary"),
        ("rcpt", "450 4.7.1 Sender greylisted", "temporary"),
        ("rcpt", "452 4.2.2 Over quota", "temporary"),
        ("rcpt", "454 4.7.1 Zugriff verweigert", "unexplained"),
        ("rcpt", "450 4.7.1 Rate limit reached", "unexplained"),
        ("rcpt", "450 4.1.8 Domain not found", "unexplained"),
        ("mail", "450 4.7.1 Error: too much mail from 192.0.2.1", "fault"),
        ("mail", "450 4.1.8 Domain not found", "unexplained"),
        ("reply", "451 4.4.0 Keine Antwort", "unknown"),
        ("reply", "421 4.3.0 Lost connection while sending end of data", "unknown"),
        ("reply", "451 Timed out waiting for the upstream server", "unknown"),
        ("reply", "554 5.0.0 The backend closed the connection", "unknown"),
        ("data", "451 4.3.0 Error: queue file write error", "unexplained"),
        ("reply", "421 4.4.2 mail.example.com Error: timeout exceeded", "fault"),
        ("reply", "451 4.4.2 Timeout waiting for data from client", "unexplained"),
        ("reply", "432 4.3.2 Too many at once", "busy"),
    ],
)
def test_where_the_line_is_drawn(phase, line, expected):
    assert verdict(line, phase) == expected


@pytest.mark.parametrize(
    "line",
    [
        "550 5.3.4 Requested action not taken; please sign in to your account.",
        "550 5.2.1 Your account has been suspended",
        "552 5.2.2 Daily sending quota exceeded",
        "554 5.6.0 Sender domain not verified",
        "553 5.1.2 Relaying denied",
        "550 5.1.1 Authentication required",
        "550 5.1.1 Adresse SHOP@shop.example inconnue",
        "550 5.1.2 El dominio shop.example no existe",
        "550 Verification failed for <shop@shop.example>\nUnrouteable address",
        "550 Invalid username",
        "550 4.2.2 Kontingent erschöpft",
        "554 5.4.0 Error: too many hops",
        "550 5.4.1 Recipient address rejected: Access denied",
        "554 5.7.1 Message dropped: the remote host is listed",
        "451 4.7.1 Timeout processing message",
        "451 4.3.0 The virus scanner timed out",
        "421 Connection closed",
    ],
)
def test_an_account_fault_in_disguise_is_neither_final_nor_doubt(line):
    verdicts = {judge(reply(line), phase, "shop@shop.example", [PAT]) for phase in PHASES}
    assert verdicts <= {*WAITS, "temporary"}


def test_a_bad_destination_after_the_dot_does_not_say_which_of_two_it_is():
    assert verdict("550 5.1.1 Gone", "reply", [PAT, SAM]) == "unexplained"


def test_connecting_gets_only_a_part_of_the_hand_offs_time(monkeypatch):
    monkeypatch.setattr(deadline, "CONNECT_TIMEOUT", 0.05)
    with RawSmtpServer(greeting=drip(b"220 slow\r\n")) as server:
        outcome = hand_over(server)
    assert (outcome.verdict, outcome.phase) == ("fault", "connect")


def test_a_link_in_a_reply_is_no_queue_id():
    assert queue_id(reply("250 Ok, scanned https://example.com/reset?id=s3cret")) == ""


def test_what_a_server_quotes_of_sensitive_mail_is_not_kept_as_its_id(outbox_to, configure):
    outbox = outbox_to(RawSmtpServer(dot=b"250 Ok, saw id=s3cret\r\n"), TIMEOUT=20)
    configure(PURPOSES={"login": {"sensitive": True}})
    mail = queue(body="Your code: s3cret", purpose="login")
    outbox.deliver()
    assert (fresh(mail).state, mail.recipients[0].provider_id) == ("sent", "")
