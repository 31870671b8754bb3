"""Doubt over plain SMTP settles itself, with a real Postfix that copies to a real Dovecot."""

import re
import signal
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_safe_mail import resend
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import Outbox
from django_safe_mail.transports.smtp_conversation import Conversation
from django_safe_mail.transports.smtp_wire import Wire
from tests.support import PAT, SAM, events, queue, state, statuses, wait_for
from tests.support.project import Project
from tests.worker.support import backlog, states
from tests.worker.test_crashes import Kept

from .dovecot import NON_ASCII_LOGIN, TOKEN, Dovecot
from .postfix import Postfix

pytestmark = pytest.mark.servers


@pytest.fixture
def postfix(certificate, enter):
    return enter(Postfix(certificate, always_bcc="archive@example.com"))


@pytest.fixture
def dovecot(postfix, enter):
    return enter(Dovecot(postfix))


@pytest.fixture
def outbox_with(outbox_to, postfix, dovecot):
    def make(**imap):
        return outbox_to(Kept(postfix), TIMEOUT=20, IMAP=dovecot.settings() | imap)

    return make


@pytest.fixture
def lose(monkeypatch):
    """`lose("answers")` cuts connections after the final dot, and `lose("mail")` loses that too."""
    write = Wire.write

    def cut(conversation):
        conversation._wire.peek(1, 0 if losing == "mail" else 20)
        raise ConnectionResetError

    def write_unless_lost(wire, data):
        if losing != "mail" or wire.step != "reply":
            write(wire, data)

    def begin(what):
        nonlocal losing
        losing = what
        monkeypatch.setattr(Conversation, "_await_reply", cut)
        monkeypatch.setattr(Wire, "write", write_unless_lost)

    losing = None
    return begin


def archived(postfix, count):
    wait_for(lambda: len(re.findall("to=<archive@.*status=sent", postfix.log)) >= count)


def ask(outbox):
    outbox.advance(600)
    outbox.reconcile()


def test_a_hundred_lost_answers_leave_nobody_to_ask(outbox_with, postfix, lose):
    outbox = outbox_with()
    lose("answers")
    backlog(100)
    for _ in range(100):
        outbox.deliver()
        archived(postfix, 100 - states()["queued"])
        ask(outbox)
        if states() == {"sent": 100}:
            break
    assert states() == {"sent": 100}
    wait_for(lambda: len(postfix.delivered()) == 100)
    assert set(EmailAttempt.objects.values_list("tries", flat=True)) == {1}
    assert not list(postfix.folder.glob("mail/archive/cur/*")), "it changed the mailbox"


def test_a_dropped_resend_is_not_settled_by_the_first_mails_copy(outbox_with, postfix, lose):
    outbox = outbox_with()
    lose("answers")
    first = queue()
    outbox.deliver()
    archived(postfix, 1)
    again = resend(first)
    lose("mail")
    outbox.deliver()
    ask(outbox)
    assert (again.message_id, state(again)) == (first.message_id, "uncertain")
    assert events(again, "looked_up")[-1].detail["result"] == "not found"


def test_a_hit_settles_those_who_were_accepted_at_rcpt(outbox_with, postfix, lose):
    outbox = outbox_with()
    lose("answers")
    mail = queue(PAT, SAM, "1@example.com")
    outbox.deliver()
    archived(postfix, 1)
    ask(outbox)
    assert statuses(mail) == {PAT: "accepted", SAM: "refused", "1@example.com": "accepted"}


@pytest.mark.parametrize(
    ("to", "when", "function", "expected"),
    [
        ([PAT], "before", "lifecycle.handoffs.report", "sent"),
        ([PAT], "before", "transports.smtp_conversation.Conversation._upload", "uncertain"),
        ([PAT, SAM], "before", "lifecycle.handoffs.report", "uncertain"),
    ],
    ids=["it arrived", "it never left", "nobody noted who was refused"],
)
def test_a_kill(transactional_db, enter, tmp_path, postfix, dovecot, to, when, function, expected):
    project = enter(Project(Kept(postfix), tmp_path))
    project.transport["IMAP"] = dovecot.settings()
    mail = queue(*to)
    assert project.run("reconcile_emails", fault=["SIGKILL", when, function]) == -signal.SIGKILL
    archived(postfix, "report" in function)
    with Outbox(Kept(postfix), **project.transport) as outbox:
        ask(outbox)
        ask(outbox)
    assert (state(mail), bool(events(mail, "looked_up"))) == (expected, True)


def test_a_wrong_password_settles_nothing_and_is_not_stored(outbox_with, postfix, lose):
    outbox = outbox_with(PASSWORD="wrong-password")
    lose("answers")
    mail = queue()
    outbox.deliver()
    archived(postfix, 1)
    ask(outbox)
    detail = events(mail, "looked_up")[-1].detail
    assert (state(mail), detail["result"]) == ("uncertain", "failed")
    assert "Authentication failed" in detail["reply"]
    assert "wrong-password" not in detail["reply"]


def test_a_password_need_not_be_ascii(outbox_with):
    outbox_with(**NON_ASCII_LOGIN)
    call_command("email_test", PAT, stdout=(output := StringIO()))
    assert "The folder 'INBOX' opens." in output.getvalue()


def test_one_token_logs_in_to_smtp_and_imap(outbox_to, certificate, enter):
    dovecot = Dovecot(postfix := Postfix(certificate, smtpd_sasl_type="dovecot"))
    postfix.settings["smtpd_sasl_path"] = f"inet:127.0.0.1:{dovecot.auth_port}"
    imap = {"host": "127.0.0.1", "port": str(dovecot.starttls_port), "use_tls": "yes"}
    tokens = [TOKEN, TOKEN, TOKEN, "expired", "expired"]
    outbox_to(postfix, IMAP=imap, OAUTH2_TOKEN=lambda: tokens.pop(0), TIMEOUT=20)
    enter(dovecot)

    call_command("email_test", PAT, stdout=(output := StringIO()))
    assert "The folder 'Gesendet' opens." in output.getvalue()
    wait_for(lambda: "sasl_method=XOAUTH2" in postfix.log)
    wait_for(lambda: re.search("Login: .*method=XOAUTH2.*, TLS,", dovecot.log))
    with pytest.raises(CommandError, match="look-ups fail"):
        call_command("email_test", PAT, stdout=output)
    with pytest.raises(CommandError, match=r"(?s)At login: 535 .*token is fresh"):
        call_command("email_test", PAT, stdout=output)
