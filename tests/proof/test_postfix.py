"""Delivery through a real Postfix, with STARTTLS and AUTH."""

import email
import email.policy

import pytest
import trustme
from django.core.mail import EmailMessage

from django_safe_mail.storage import contents
from tests.support import PAT, SAM, last_report, queue, queue_message, state, statuses, wait_for

from .postfix import USERNAME, Postfix

pytestmark = pytest.mark.servers


@pytest.fixture
def postfix(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    return Postfix(authority.issue_cert("127.0.0.1"))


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
