import email
import json
import logging
import re
from base64 import b64decode
from urllib.parse import unquote

import pytest
from anymail.message import AnymailMessage
from anymail.signals import pre_send
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend
from django.utils.log import AdminEmailHandler

from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import contents
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import (
    PAT,
    SAM,
    allows_deprecated,
    fresh,
    queue,
    queue_message,
    state,
    statuses,
)
from tests.support.apis import APIS, FakeApi

DEV, QA = "Dev@Corp.example", "qa@corp.example"
ALLOWED = {"ALLOW_ONLY": ["*@corp.example"]}
REDIRECTED = ALLOWED | {"REDIRECT_TO": QA}
HEADER = "X-Original-Recipients"
SIGNED = (
    b'To: pat@example.com\r\nContent-Type: multipart/signed; boundary="b"\r\n\r\n'
    b"--b\r\nX-Inner: sam@example.com\r\n\r\nHi.\r\n--b\r\n\r\nsignature\r\n--b--\r\n"
)


def envelopes(outbox):
    outbox.deliver()
    return [sorted(arrival.recipients) for arrival in outbox.inbox]


@pytest.mark.parametrize("outbox", ["smtp", "api"])
@pytest.mark.parametrize(
    ("guard", "envelope"),
    [(ALLOWED, [DEV]), (REDIRECTED, [DEV, QA]), ({"REDIRECT_TO": f"QA <{QA}>"}, [QA])],
)
def test_only_allowed_addresses_get_queued_mail(request, configure, outbox, guard, envelope):
    outbox = request.getfixturevalue(outbox)
    mail = queue_message(EmailMessage("Hello", "Hi.", to=[PAT], cc=[DEV], bcc=[SAM]))
    configure(**guard)
    assert envelopes(outbox) == [envelope]
    expected = dict.fromkeys([PAT, DEV, SAM], "unsent") | dict.fromkeys(envelope, "accepted")
    assert statuses(mail) == expected


@pytest.mark.parametrize(
    ("allow_only", "envelope"),
    [
        (" *@CORP.example, other@x.example ", [[DEV]]),
        (["corp.example"], [[DEV]]),
        (["@corp.example"], [[DEV]]),
        (["dev@corp.example"], [[DEV]]),
        ([], []),
        ([""], []),
    ],
)
def test_patterns_match_whole_addresses(smtp, configure, allow_only, envelope):
    configure(ALLOW_ONLY=allow_only)
    queue(DEV, "dev@corp.example.net", "dev@notcorp.example", "dev@corpxexample")
    assert envelopes(smtp) == envelope


def test_the_redirected_copy_names_the_others_and_is_otherwise_as_stored(smtp, configure):
    configure(**REDIRECTED)
    mail = queue(PAT, SAM)
    stored = contents.message_of(mail).raw
    assert envelopes(smtp) == [[QA]]
    assert smtp.inbox[0].message[HEADER] == f"{PAT}, {SAM}"
    assert smtp.inbox[0].content.rstrip().endswith(stored.rstrip())
    assert f"redirected to {QA}" in fresh(mail).recipients[0].reply


def test_redirect_to_gets_one_copy_across_retries(smtp, configure):
    configure(**REDIRECTED)
    smtp.server.will("defer", to=DEV)
    queue(PAT, DEV)
    queue(PAT, QA.upper())
    smtp.deliver()
    smtp.advance(600)
    smtp.deliver()
    assert [smtp.server.copies(address) for address in (QA, DEV, PAT)] == [2, 1, 0]


@pytest.mark.parametrize("stored_as_sensitive", [True, False])
def test_sensitive_mail_is_never_redirected(smtp, configure, stored_as_sensitive):
    configure(PURPOSES={"reset": {"sensitive": stored_as_sensitive}})
    mail = queue(PAT, purpose="reset")
    queue(PAT, DEV, purpose="reset")
    configure(PURPOSES={"reset": {"sensitive": True}}, **REDIRECTED)
    assert (envelopes(smtp), state(mail)) == ([[DEV]], "cancelled")


def test_a_reset_link_is_not_redirected_even_from_a_row_that_is_not_marked(smtp, configure):
    token = default_token_generator.make_token(User.objects.create(username="pat"))
    mail = queue(PAT, body=f"https://shop.example/reset/MQ/{token}/")
    EmailAttempt.objects.update(sensitive=False)
    configure(**REDIRECTED)
    assert (envelopes(smtp), statuses(mail)) == ([], {PAT: "unsent", QA: "refused"})


def test_a_lost_answer_for_the_redirected_copy_settles_itself(api, configure):
    configure(**REDIRECTED)
    api.server.will("accept_then_close")
    mail = queue(PAT)
    api.deliver()
    api.advance(600)
    api.reconcile()
    assert (envelopes(api), statuses(mail)) == ([[QA]], {PAT: "unsent", QA: "accepted"})


@allows_deprecated
@pytest.mark.parametrize(("guard", "envelope"), [(ALLOWED, []), (REDIRECTED, [[QA]])])
def test_error_reports_and_alerts_are_guarded(smtp, configure, override, guard, envelope):
    override(ADMINS=[("Pat", PAT)])
    configure(**guard)
    AdminEmailHandler().emit(logging.makeLogRecord({"msg": "Broken"}))
    assert envelopes(smtp) == envelope
    EmailAttemptFactory(state="uncertain")
    smtp.advance(3600)
    smtp.reconcile()
    assert envelopes(smtp) == envelope * 2


def test_a_copied_mail_in_doubt_is_not_replayed(api, configure):
    api.server.will("drop", "drop")
    mail = queue(PAT)
    api.deliver()
    configure(**REDIRECTED)
    for _ in range(3):
        api.advance(600)
        api.reconcile()
    assert (state(mail), api.inbox) == ("uncertain", [])


def test_a_relay_gets_no_recipients_in_headers(smtp, configure):
    configure(**ALLOWED)
    listed = json.dumps({"to": [f"Zoë {n} <reader{n}@example.com>" for n in range(9)]})
    headers = {"X-SMTPAPI": listed, "X-MC-BccAddress": f"Zoë <{PAT}>", "Cc": SAM, "X-Team": QA}
    queue_message(EmailMessage("Hello", "Hi.", to=[DEV], reply_to=[PAT], headers=headers))
    assert envelopes(smtp) == [[DEV]]
    message = smtp.inbox[0].message
    assert [name for name in [*headers, "Reply-To"] if name in message] == ["X-Team", "Reply-To"]


def test_merge_data_and_esp_extra_reach_nobody_else(outbox_to, configure):
    outbox = outbox_to(FakeApi("mandrill"))
    configure(**REDIRECTED)
    message = AnymailMessage("Hello", "Hi *|name|*.", to=[PAT.upper(), SAM], headers={"X-Cc": SAM})
    message.merge_data = {PAT.upper(): {"name": "Pat"}, SAM: {"name": "Sam"}}
    message.esp_extra = {"message": {"bcc_address": SAM, "important": True}}
    queue_message(message)
    outbox.deliver()
    sent = json.loads(outbox.server.sends[0].body)["message"]
    assert sent.pop("headers") == {HEADER: f"{PAT.upper()}, {SAM}"}
    assert [recipient["email"] for recipient in sent["to"]] == [QA]
    assert sent["merge_vars"] == [{"rcpt": QA, "vars": [{"name": "name", "content": "Pat"}]}]
    assert sent["important"]
    assert not any(address in json.dumps(sent).lower() for address in (PAT, SAM))


def test_anymails_defaults_and_receivers_add_nobody_else(outbox_to, configure, request):
    def add_manager(message, **kwargs):
        message.cc.append(f"Kim <kim@example.com>, {QA}")

    pre_send.connect(add_manager)
    request.addfinalizer(lambda: pre_send.disconnect(add_manager))
    defaults = {"bcc": [SAM, QA], "esp_extra": {"message": {"bcc_address": PAT, "important": True}}}
    outbox = outbox_to(FakeApi("mandrill", send_defaults=defaults))
    configure(**ALLOWED)
    queue(DEV)
    outbox.deliver()
    sent = json.loads(outbox.server.sends[0].body)["message"]
    assert [recipient["email"] for recipient in sent["to"]] == [DEV, QA]
    assert (sent["important"], "bcc_address" in sent) == (True, False)


class Archiving(EmailBackend):
    def _send(self, message):
        if message.subject == "Rerouted":
            message.to = []
        message.bcc.append(SAM)
        return super()._send(message) and super()._send(EmailMessage("Copy", "Hi.", to=[PAT]))


def test_a_subclass_of_the_smtp_backend_adds_nobody_else(outbox_to, configure):
    outbox = outbox_to(FlakySmtpServer(), BACKEND=f"{__name__}.Archiving")
    configure(**ALLOWED)
    mails = [queue(DEV), queue(DEV, subject="Rerouted")]
    assert (envelopes(outbox), list(map(state, mails))) == ([[DEV]], ["sent", "refused"])


def test_a_backend_that_reads_the_mime_sees_only_allowed_addresses(smtp, configure, mailoutbox):
    locmem = {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}
    configure(TRANSPORTS={"default": locmem}, **REDIRECTED)
    message = EmailMultiAlternatives("Hello", "Hi.", to=[PAT], cc=[SAM, DEV])
    message.attach_alternative("<p>Hi.</p>", "text/html")
    message.attach("a.bin", b"\0\1\2")
    queue_message(message)
    smtp.deliver()
    (sent,) = mailoutbox
    assert [sent.message()[name] for name in ("To", "Cc")] == sent.recipients() == [QA, DEV]
    assert (sent.body, sent.alternatives[0][0]) == ("Hi.", "<p>Hi.</p>")
    assert sent.attachments[0][1] == b"\0\1\2"


@pytest.mark.servers
@pytest.mark.parametrize("provider", APIS)
def test_no_provider_is_given_an_address_that_is_not_allowed(outbox_to, configure, provider):
    outbox = outbox_to(FakeApi(provider))
    configure(**REDIRECTED)
    queue_message(EmailMessage("Hello", "Hi.", to=[PAT], cc=[SAM], bcc=["kim@example.com"]))
    outbox.deliver()
    body = unquote(outbox.server.sends[0].body.decode())
    if provider.endswith("_ses"):  # the message is in base64
        body += b64decode(max(re.findall(r"[A-Za-z0-9+/]+=*", body), key=len)).decode()
    assert QA in body
    # Each is named once, in the header.
    assert [body.count(address) for address in (PAT, SAM, "kim@example.com")] == [1, 1, 1]


class SignedMessage(EmailMessage):
    def message(self, **kwargs):
        return email.message_from_bytes(SIGNED)


def test_signed_mail_is_redirected_byte_for_byte(smtp, configure):
    configure(**REDIRECTED)
    queue_message(SignedMessage(to=[PAT]))
    assert envelopes(smtp) == [[QA]]
    assert smtp.inbox[0].content == f"{HEADER}: {PAT}\r\n".encode() + SIGNED
