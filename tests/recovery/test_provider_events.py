"""What each kind of event proves, and what follows from it."""

import base64
import hashlib
import hmac
import json
from datetime import timedelta
from email import message_from_bytes

import pytest
from anymail.message import AnymailMessage
from anymail.webhooks import amazon_ses, brevo, mailersend, mailgun, postmark, resend, sparkpost

from django_safe_mail import signals
from django_safe_mail.models import BlockedAddress, EmailAttempt
from django_safe_mail.storage import clock
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import PAT, events, fresh, queue, queue_message, state
from tests.support.apis import FakeApi

from . import test_webhooks
from .test_webhooks import doubtful, report

outbox, post = test_webhooks.outbox, test_webhooks.post  # fixtures

LOGIN = {"Authorization": f"Basic {base64.b64encode(b'hook:s3cret').decode()}"}


@pytest.fixture
def tell(db, rf, override):
    override(ANYMAIL={"WEBHOOK_SECRET": "hook:s3cret"})

    def call(view_class, body, headers=None, **settings):
        request = rf.post(
            "/", json.dumps(body), "application/json", headers=LOGIN | (headers or {})
        )
        assert view_class.as_view(**settings)(request).status_code == 200

    return call


def policy_rejection(mail):
    event = {"type": "policy_rejection", "rcpt_to": PAT, "raw_rcpt_to": PAT}
    event |= {
        "rcpt_meta": {"safe_mail_id": str(mail.pk)},
        "timestamp": int(clock.now().timestamp()),
    }
    return [{"msys": {"message_event": event}}]


def test_the_rejection_of_a_try_says_nothing_of_the_next(outbox_to, tell):
    sending = outbox_to(FakeApi("sparkpost"))
    sending.server.on_send = lambda request: request.reply(420, {})
    mail = queue()
    sending.deliver()
    event = policy_rejection(mail)
    tell(sparkpost.SparkPostTrackingWebhookView, event)
    assert state(mail) == "queued"
    del sending.server.on_send
    sending.advance(100)
    sending.deliver()
    tell(sparkpost.SparkPostTrackingWebhookView, event)
    assert (state(mail), mail.has_failures, len(sending.inbox)) == ("sent", False, 1)


def test_the_rejection_of_mail_that_was_taken_shows(tell):
    mail = EmailAttemptFactory(state="sent", to=[PAT])
    tell(sparkpost.SparkPostTrackingWebhookView, policy_rejection(mail))
    assert fresh(mail).has_failures


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("email.failed", ("sent", True)),
        ("email.suppressed", ("sent", True)),
        ("email.never_heard_of", ("uncertain", False)),
    ],
)
def test_resends_events_that_anymail_has_no_type_for(tell, kind, expected):
    mail = doubtful()
    header = {"name": "X-Metadata", "value": json.dumps({"safe_mail_id": str(mail.pk)})}
    body = {"type": kind, "data": {"email_id": "1", "to": [PAT], "headers": [header]}}
    tell(resend.ResendTrackingWebhookView, body, {"svix-id": "1"})
    assert (state(mail), mail.has_failures) == expected


@pytest.mark.parametrize("order", [1, -1])
def test_a_soft_bounce_and_then_a_delivery(post, outbox, order):
    mail = doubtful()
    outbox.advance(60)
    earlier = (clock.now() - timedelta(seconds=30)).isoformat()
    told = [report(mail, "bounced", at=earlier, soft=True), report(mail, "delivered")]
    for event in told[::order] * 2:
        post(event)
    assert (fresh(mail).has_failures, mail.recipients[0].bounced_at) == (False, None)
    assert not BlockedAddress.objects.exists()


@pytest.mark.parametrize(
    ("kind", "causes"),
    [
        ("hard_bounce", ["bounce"]),
        ("spam", ["complaint"]),
        ("unsubscribe", ["unsubscribe"]),
        ("soft_bounce", []),
        ("blocked", []),
    ],
)
def test_which_events_block_an_address(tell, kind, causes):
    mail = EmailAttemptFactory(state="sent", to=[PAT])
    ours = json.dumps({"safe_mail_id": str(mail.pk)})
    tell(brevo.BrevoTrackingWebhookView, {"event": kind, "email": PAT, "X-Mailin-custom": ours})
    assert [entry.cause for entry in BlockedAddress.objects.all()] == causes


def test_anymails_reason_tells_a_hard_bounce_where_the_event_does_not(tell):
    mail = EmailAttemptFactory(state="sent", to=[PAT])
    body = {"RecordType": "SubscriptionChange", "SuppressionReason": "HardBounce", "Recipient": PAT}
    tell(postmark.PostmarkTrackingWebhookView, body | {"Metadata": {"safe_mail_id": str(mail.pk)}})
    assert BlockedAddress.objects.get().cause == "bounce"


@pytest.mark.parametrize("name", ["bounced", "complained"])
def test_the_signal_comes_once_and_after_the_commit(
    post,
    request,
    django_capture_on_commit_callbacks,
    name,
):
    heard, mail = [], doubtful()

    def receive(attempt, recipient, **kwargs):
        heard.append((attempt.pk, attempt.state, recipient.address))
        raise RuntimeError

    getattr(signals, name).connect(receive)
    request.addfinalizer(lambda: getattr(signals, name).disconnect(receive))
    with django_capture_on_commit_callbacks(execute=True):
        assert [post(report(mail, name)) for _ in range(2)] == [204, 204]
    assert heard == [(mail.pk, "sent", PAT)]


def test_a_bounce_keeps_no_words_for_sensitive_mail(post):
    mail = doubtful()
    EmailAttempt.objects.update(sensitive=True)
    post(report(mail, "bounced", reason="550 5.7.1 Spam: /reset/abc"))
    kept = [fresh(mail).recipients, events(mail)[-1].detail, list(BlockedAddress.objects.values())]
    assert "550 5.7.1" in repr(kept)
    assert "/reset/" not in repr(kept)


def test_only_the_transport_that_made_the_try_is_heard(post):
    mail = doubtful()
    EmailAttempt.objects.update(handoff_transport="backup")
    post(report(mail))
    assert state(mail) == "uncertain"
    EmailAttempt.objects.update(transport="main", handoff_transport="default")
    post(report(mail))
    assert state(mail) == "sent"


@pytest.mark.parametrize(("key", "expected"), [("", "uncertain"), ("real key", "sent")])
@pytest.mark.parametrize("in_settings", [True, False])
def test_an_empty_signing_key_is_no_secret(tell, override, key, expected, in_settings):
    override(ANYMAIL={"MAILGUN_WEBHOOK_SIGNING_KEY": key if in_settings else "" if key else "x"})
    mail = doubtful()
    signature = hmac.new(key.encode(), b"1t", hashlib.sha256).hexdigest()
    body = {
        "signature": {"timestamp": "1", "token": "t", "signature": signature},
        "event-data": {
            "event": "accepted",
            "recipient": PAT,
            "user-variables": {"safe_mail_id": str(mail.pk)},
        },
    }
    given = {} if in_settings else {"webhook_signing_key": key}
    tell(mailgun.MailgunTrackingWebhookView, body, **given)
    assert state(mail) == expected


def test_a_login_given_to_as_view_counts(tell, override):
    override(ANYMAIL={})
    mail = doubtful()
    body = {"RecordType": "Delivery", "Recipient": PAT, "Metadata": {"safe_mail_id": str(mail.pk)}}

    class View(postmark.PostmarkTrackingWebhookView):
        webhook_secret = None

    tell(View, body, webhook_secret="hook:s3cret")
    assert state(mail) == "sent"


def test_mailersends_tag_settles_a_lost_answer(tell):
    mail = doubtful()
    email = {"recipient": {"email": PAT}, "tags": ["receipt", str(mail.pk)]}
    body = {"type": "activity.sent", "data": {"type": "sent", "email": email}}
    signature = hmac.new(b"key", json.dumps(body).encode(), hashlib.sha256).hexdigest()
    view = mailersend.MailerSendTrackingWebhookView
    tell(view, body, {"Signature": signature}, signing_secret="key")
    assert state(mail) == "sent"


def test_our_id_survives_long_metadata_at_ses(outbox_to, tell):
    sending = outbox_to(FakeApi("amazon_ses"), TIMEOUT=20)
    sending.server.will("accept_then_close")
    mail = queue_message(AnymailMessage("Hello", "Hi.", to=[PAT], metadata={"url": "x" * 1200}))
    sending.deliver()
    raw = base64.b64decode(json.loads(sending.server.sends[0].body)["Content"]["Raw"]["Data"])
    headers = [{"name": "X-Metadata", "value": message_from_bytes(raw)["X-Metadata"]}]
    event = {"eventType": "Send", "send": {}, "mail": {"destination": [PAT], "headers": headers}}
    body = {"Type": "Notification", "MessageId": "1", "Message": json.dumps(event)}
    sns = {"X-Amz-Sns-Message-Type": "Notification", "X-Amz-Sns-Message-Id": "1"}
    tell(amazon_ses.AmazonSESTrackingWebhookView, body, sns)
    assert state(mail) == "sent"


def test_a_providers_event_does_not_settle_what_the_fallback_took(tell, configure):
    entry = FakeApi("postmark").transport() | {"FALLBACK": "backup"}
    configure(TRANSPORTS={"default": entry, "backup": FakeApi("brevo").transport()})
    mail = doubtful()
    EmailAttempt.objects.update(handoff_transport="backup")
    ours = {"safe_mail_id": str(mail.pk)}
    body = {"RecordType": "Delivery", "Recipient": PAT, "Metadata": ours}
    tell(postmark.PostmarkTrackingWebhookView, body)
    assert state(mail) == "uncertain"
    body = {"event": "delivered", "email": PAT, "X-Mailin-custom": json.dumps(ours)}
    tell(brevo.BrevoTrackingWebhookView, body)
    assert state(mail) == "sent"
