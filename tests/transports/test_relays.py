"""An SMTP transport that names its provider."""

import json

import pytest
from django.core.mail import EmailMessage

from django_safe_mail.testing import FlakySmtpServer
from tests.support import PAT, queue, queue_message, state
from tests.support.apis import KEY, FakeApi


@pytest.mark.parametrize(
    ("provider", "header"),
    [
        ("Postmark", "X-PM-Metadata-safe_mail_id"),
        (" mailgun ", "X-Mailgun-Variables"),
        ("SendGrid", "X-SMTPAPI"),
        ("brevo", "X-Mailin-custom"),
        ("sparkpost", "X-MSYS-API"),
        ("Amazon SES", "X-Metadata"),
        ("resend", "X-Metadata"),
    ],
)
def test_our_id_is_stamped(outbox_to, provider, header):
    outbox = outbox_to(FlakySmtpServer(), PROVIDER=provider)
    mail = queue()
    outbox.deliver()
    assert str(mail.pk) in outbox.inbox[0].message[header]


@pytest.mark.parametrize("count", [1, 200])
def test_the_callers_own_json_is_kept(outbox_to, count):
    outbox = outbox_to(FlakySmtpServer(), PROVIDER="sendgrid")
    theirs = {f"k{n}": "v" for n in range(count)}
    headers = {"x-smtpapi": json.dumps({"category": ["a"], "unique_args": theirs})}
    mail = queue_message(EmailMessage("Hello", "Hi.", to=[PAT], headers=headers))
    outbox.deliver()
    (header,) = outbox.inbox[0].message.get_all("X-SMTPAPI")
    ours = {"safe_mail_id": str(mail.pk)}
    assert json.loads(str(header)) == {"category": ["a"], "unique_args": theirs | ours}
    assert max(map(len, outbox.inbox[0].content.splitlines())) < 998


def test_a_header_that_is_not_json_is_left_alone(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), PROVIDER="brevo")
    queue_message(EmailMessage("Hello", "Hi.", to=[PAT], headers={"X-Mailin-custom": "mine"}))
    outbox.deliver()
    assert outbox.inbox[0].message.get_all("X-Mailin-custom") == ["mine"]


def test_resend_gets_a_replay_under_the_same_key(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), PROVIDER="resend")
    outbox.server.will("accept_then_close")
    mail = queue()
    outbox.deliver()
    outbox.reconcile()
    first, replay = outbox.inbox
    assert state(mail) == "sent"
    assert first.content == replay.content
    assert first.message["Resend-Idempotency-Key"] == str(mail.claim_token)


def test_a_look_up_settles_a_relays_doubt(outbox_to, enter, override):
    api = enter(FakeApi("postmark"))
    override(ANYMAIL={"POSTMARK_SERVER_TOKEN": KEY})
    outbox = outbox_to(
        FlakySmtpServer(), PROVIDER="postmark", PROVIDER_OPTIONS={"API_URL": api.url}
    )
    outbox.server.will("accept_then_close")
    mail = queue()
    record = {"Metadata": {"safe_mail_id": str(mail.pk)}, "Recipients": [PAT]}
    api.on_lookup = lambda request: request.reply(200, {"Messages": [record], "TotalCount": 1})
    outbox.deliver()
    outbox.reconcile()
    assert (state(mail), len(outbox.inbox)) == ("sent", 1)
    assert api.lookups[0].headers["X-Postmark-Server-Token"] == KEY
