"""Delivery through a real Postfix, with STARTTLS and AUTH."""

import email
import email.policy
import re
from collections import Counter
from io import StringIO

import pytest
from django.core.mail import EmailMessage
from django.core.management import call_command

from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import contents
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.transports import smtp_chaining
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, last_report, queue, queue_message, state, statuses, wait_for
from tests.support.project import Project
from tests.worker.support import backlog, holds, states

from .postfix import USERNAME, Postfix

pytestmark = pytest.mark.servers


@pytest.fixture
def postfix(certificate):
    return Postfix(certificate)


@pytest.fixture
def outbox(outbox_to, postfix):
    return outbox_to(postfix, TIMEOUT=20)


def parse(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def test_the_delivered_file_is_the_stored_message(outbox, postfix):
    body, attachment = "Grüße\n.\n..and two dots\n", bytes(range(256)) * 1000
    message = EmailMessage("Rechnung für März", body, to=[PAT])
    message.attach("invoice.bin", attachment, "application/octet-stream")
    mail = queue_message(message)
    outbox.deliver()

    (raw,) = wait_for(postfix.delivered)
    delivered = parse(raw)
    assert (state(mail), last_report(mail)["tls"]) == ("sent", True)
    assert raw.endswith(contents.message_of(mail).raw.replace(b"\r\n", b"\n"))
    assert delivered["Subject"] == "Rechnung für März"
    assert delivered.get_body().get_content() == body
    assert [part.get_content() for part in delivered.iter_attachments()] == [attachment]

    queue_id = mail.recipients[0].provider_id
    assert f"with ESMTPSA id {queue_id} " in " ".join(delivered["Received"].split())
    wait_for(lambda: f"{queue_id}: removed" in postfix.log)
    assert f"sasl_username={USERNAME}" in postfix.log


def test_a_refused_recipient_beside_an_accepted_one(outbox, postfix):
    mail = queue(SAM, PAT)
    outbox.deliver()
    (raw,) = wait_for(postfix.delivered)
    assert parse(raw)["Delivered-To"] == PAT
    assert (state(mail), statuses(mail)) == ("sent", {SAM: "refused", PAT: "accepted"})
    assert mail.recipients[0].reply.startswith("550 5.1.1")


def test_a_wrong_password_leaves_mail_queued(outbox, postfix, configure):
    mail = queue()
    configure(TRANSPORTS={"default": postfix.transport("wrong") | {"LIVE_IN_TESTS": True}})
    outbox.deliver()
    wait_for(lambda: "authentication failed" in postfix.log)
    assert (state(mail), mail.tries, postfix.delivered()) == ("queued", 0, [])


def copies(postfix, count):
    """How often each address got the mail, once Postfix has delivered `count` copies."""
    wait_for(lambda: postfix.log.count("status=sent") >= count, seconds=100)
    return Counter(re.findall(r" to=<(.*?)>.*status=sent", postfix.log))


def test_with_no_login_all_mail_waits_and_goes_once_it_is_mended(outbox, postfix, configure):
    configure(TRANSPORTS={"default": postfix.transport("") | {"LIVE_IN_TESTS": True}})
    backlog(100)
    for _ in range(12):
        outbox.deliver()
        outbox.advance(3600)
    assert "Access denied" in postfix.log
    assert states() == {"queued": 100}
    configure(TRANSPORTS={"default": postfix.transport() | {"LIVE_IN_TESTS": True}})
    outbox.deliver()
    assert (states(), list(copies(postfix, 100).values())) == ({"sent": 100}, [1] * 100)


def test_real_workers_keep_a_suspended_accounts_backlog_until_it_is_mended(
    transactional_db, enter, tmp_path, postfix
):
    check = "smtpd_end_of_data_restrictions"
    postfix.settings[check] = "check_sasl_access static:{{550 5.7.1 Konto gesperrt}}"
    site = enter(Project(postfix, tmp_path))
    # A connection from before Postfix's reload still refuses one mail, which then needs a retry.
    site.safe_mail["RETRY_DELAYS"] = [2] * 5
    backlog(50)
    site.start("email_worker")
    site.start("email_worker")
    wait_for(lambda: any(hold.pauses > 1 for hold in holds().values()))
    assert states().keys() <= {"queued", "claimed"}
    postfix.change(f"{check}=")
    wait_for(lambda: states() == {"sent": 50})
    assert list(copies(postfix, 50).values()) == [1] * 50
    assert ("is failing: phase=reply code=550" in site.log, "recovered" in site.log) == (True, True)


def test_an_unknown_sender_is_no_bad_recipient(outbox_to, postfix):
    postfix.settings["smtpd_reject_unlisted_sender"] = "yes"
    outbox, mail = outbox_to(postfix, TIMEOUT=20), queue()
    outbox.deliver()
    assert state(mail) == "queued"
    assert "Sender address rejected: User unknown" in mail.recipients[0].reply


def test_a_filter_that_took_the_mail_and_never_answered_leaves_doubt(outbox_to, postfix, enter):
    behind = enter(FlakySmtpServer())
    behind.always("accept_then_time_out")
    postfix.settings = {"smtpd_proxy_filter": f"127.0.0.1:{behind.port}", "smtpd_proxy_timeout": 1}
    outbox, mail = outbox_to(postfix, TIMEOUT=20), queue()
    for _ in range(2):
        outbox.deliver()
        outbox.advance(3600)
    assert "queue file write error" in last_report(mail)["reply"]
    assert (state(mail), len(behind.inbox)) == ("uncertain", 1)


def test_2500_recipients_each_get_one_copy(outbox, postfix):
    mail = queue(*(f"{n}@example.com" for n in range(2500)))
    outbox.deliver()
    assert (state(mail), mail.tries, mail.retries, mail.has_failures) == ("sent", 3, 0, False)
    assert list(copies(postfix, 2500).values()) == [1] * 2500


def test_chaining_passes_the_pipelining_guards(outbox_to, postfix, monkeypatch):
    chained, check = [], smtp_chaining.check_alignment
    monkeypatch.setattr(smtp_chaining, "check_alignment", lambda *a: chained.append(check(*a)))
    monkeypatch.setattr(smtp_chaining, "SLOW", 15)  # a busy machine is no slow server
    outbox = outbox_to(postfix, TIMEOUT=20, CONNECTIONS=2)
    for name in ("1", "unknown", "2"):
        backlog(30, name=name)
    outbox.deliver()
    assert (states(), len(chained) > 40) == ({"sent": 60, "refused": 30}, True)
    assert list(copies(postfix, 60).values()) == [1] * 60
    for mail in EmailAttempt.objects.filter(state="sent"):
        (recipient,) = mail.recipients
        assert f"{recipient.provider_id}: to=<{recipient.address}>" in postfix.log
    assert transport_state.read("default").chain_again_at is None
    assert "improper command pipelining" not in postfix.log


def test_email_test_shows_each_phase(outbox, postfix):
    call_command("email_test", PAT, stdout=(output := StringIO()))
    steps = re.findall(r"^(\w+) +\d+ ms  (\d{3}) ", output.getvalue(), re.MULTILINE)
    assert " ".join(map(":".join, steps)) == (
        "connect:220 ehlo:250 starttls:220 ehlo:250 login:235 mail:250 rcpt:250 data:354 reply:250"
    )
    assert copies(postfix, 1) == {PAT: 1}


def test_a_slow_recipient_check_turns_chaining_off(outbox_to, postfix, monkeypatch):
    monkeypatch.setattr(smtp_chaining, "SLOW", 0.5)
    postfix.settings["smtpd_sender_restrictions"] = "sleep 1"
    outbox = outbox_to(postfix, TIMEOUT=20, CONNECTIONS=1)
    backlog(3)
    outbox.deliver()
    assert (states(), list(copies(postfix, 3).values())) == ({"sent": 3}, [1] * 3)
    assert transport_state.read("default").chain_again_at
