import base64
import json
from datetime import UTC, datetime
from itertools import permutations
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

from django_safe_mail import resend
from django_safe_mail.lifecycle import decisions
from django_safe_mail.storage import clock
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import PAT, SAM, events, fresh, queue, state, statuses
from tests.support.apis import FakeApi

SECRET = "whsec_" + base64.b64encode(b"the gateway's secret").decode()


@pytest.fixture
def outbox(outbox_to):
    return outbox_to(FakeApi("gateway", webhook_secret=SECRET), TIMEOUT=20)


@pytest.fixture
def post(outbox, client):
    def post_signed(payload, secret=SECRET, transport="default"):
        body, now = json.dumps(payload), datetime.now(UTC)
        headers = {
            "webhook-id": "1",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret).sign("1", now, body),
        }
        url = f"/mail/gateway/{transport}/"
        return client.post(url, body, "application/json", headers=headers).status_code

    return post_signed


def report(mail, status="delivered", recipient=PAT, **more):
    return {"events": [{"id": str(mail.pk), "recipient": recipient, "status": status, **more}]}


def doubtful(*to):
    return EmailAttemptFactory(state="uncertain", to=list(to) or [PAT])


def test_an_event_settles_doubt_and_runs_the_third_clock(post):
    mail = doubtful()
    assert post(report(mail, recipient="Pat <PAT@example.com>", message_id="G1")) == 204
    assert state(mail) == "sent"
    assert (bool(mail.recipients[0].delivered_at), mail.recipients[0].provider_id) == (True, "G1")


def test_only_a_signed_event_counts(post, client):
    mail = doubtful()
    assert post(report(mail), secret=base64.b64encode(b"guess").decode()) == 401
    assert (
        client.post("/mail/gateway/default/", report(mail), "application/json").status_code == 401
    )
    assert post(report(mail), transport="unknown") == 404
    assert state(mail) == "uncertain"


def test_repeats_and_order_make_no_difference(post, outbox):
    mails = [doubtful() for _ in range(6)]
    outbox.advance(60)
    at = clock.now().isoformat()
    for mail, order in zip(
        mails, permutations(["accepted", "delivered", "complained"]), strict=True
    ):
        for status in order * 2:
            post(report(mail, status, at=at))
        assert len(events(mail, "webhook")) <= 3
    assert len({fresh(mail).recipients for mail in mails}) == 1
    assert mails[0].recipients[0].complained_at


def test_a_bounce_marks_a_failure(post):
    mail = EmailAttemptFactory(state="sent", to=[PAT])
    post(report(mail, "bounced", reason="mailbox full"))
    assert (state(mail), mail.has_failures, mail.recipients[0].reply) == (
        "sent",
        True,
        "mailbox full",
    )


def test_unknown_events_are_harmless(post):
    mail = doubtful()
    strangers = [{"id": str(uuid4())}, {"id": "x"}, {"status": "opened"}, {"recipient": SAM}]
    assert post({"events": [report(mail)["events"][0] | other for other in strangers]}) == 204
    assert (state(mail), events(mail, "webhook")) == ("uncertain", [])


def test_an_event_that_comes_before_the_workers_result(post, outbox):
    mail = EmailAttemptFactory(state="claimed", to=[PAT])
    post(report(mail))
    assert state(mail) == "claimed"
    outbox.advance(241)
    outbox.reconcile()
    assert state(mail) == "sent"


def test_late_evidence_reopens_a_dismissal(post):
    mail = decisions.dismiss(doubtful())
    post(report(mail))
    assert state(mail) == "sent"


def test_late_evidence_takes_its_recipients_out_of_a_waiting_resend(post, outbox):
    mail = doubtful(PAT, SAM)
    again = resend(mail)
    post(report(mail))
    assert statuses(again) == {PAT: "unsent", SAM: "waiting"}
    post(report(mail, recipient=SAM))
    outbox.deliver()
    assert (state(again), outbox.inbox) == ("cancelled", [])


def test_garbage_is_answered_and_changes_nothing(post):
    mail = doubtful()
    scalars = st.none() | st.integers() | st.text(max_size=4) | st.just("\0\ud800")
    values = st.recursive(
        scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=3
    )
    event = st.fixed_dictionaries(
        {"id": st.just(str(mail.pk)) | values, "recipient": values, "status": st.just("bounced")},
        optional={"at": values | st.just("0001-01-01T00:00+23:00"), "reason": values},
    )

    @given(values | st.fixed_dictionaries({"events": values | st.lists(event | values)}))
    @settings(max_examples=150)
    def check(payload):
        assert post(payload) in (204, 400)

    check()
    assert state(mail) == "uncertain"


def postmark_delivery(client, login=b"hook:s3cret", **fields):
    event = {"RecordType": "Delivery", "MessageID": "id-1", "Recipient": PAT} | fields
    headers = {"Authorization": f"Basic {base64.b64encode(login).decode()}"}
    client.post("/anymail/postmark/tracking/", event, "application/json", headers=headers)


def test_an_anymail_event_settles_doubt(db, client, override):
    override(ANYMAIL={"WEBHOOK_SECRET": "hook:s3cret"})
    mail = doubtful()
    postmark_delivery(client, login=b"hook:guess", Metadata={"safe_mail_id": str(mail.pk)})
    postmark_delivery(client, MessageID="")
    assert state(mail) == "uncertain"
    postmark_delivery(client, Metadata={"safe_mail_id": str(mail.pk)})
    assert state(mail) == "sent"


@pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailInsecureWebhookWarning")
def test_an_anymail_webhook_with_no_secret_counts_for_nothing(db, client, caplog):
    mail = doubtful()
    postmark_delivery(client, Metadata={"safe_mail_id": str(mail.pk)})
    assert state(mail) == "uncertain"
    assert "no secret is set" in caplog.text


def test_an_anymail_event_without_metadata_is_matched_by_the_providers_id(
    outbox_to, client, override
):
    override(ANYMAIL={"WEBHOOK_SECRET": "hook:s3cret"})
    outbox = outbox_to(FakeApi("postmark"))
    mail = queue()
    outbox.deliver()
    postmark_delivery(client, MessageID="ID-1")
    assert not fresh(mail).recipients[0].delivered_at
    postmark_delivery(client)
    assert fresh(mail).recipients[0].delivered_at
