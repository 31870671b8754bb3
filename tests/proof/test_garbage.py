"""Garbage where a protocol should be: before the final dot, below HTTP, and inside evidence."""

import base64
import json
import time
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_safe_mail.lifecycle import decisions
from django_safe_mail.testing.factories import EmailAttemptFactory
from django_safe_mail.transports.lookup import LookupClient
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, events, queue, state, statuses
from tests.support.apis import FakeApi
from tests.support.raw_smtp import RawSmtpServer

pytestmark = pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailNotSupportedWarning")

junk = st.sampled_from([7, None, True, -1e30, "", "\0\ud800", "x" * 999, [], [7], {}, {"a": 7}])


def noise(*pieces):
    return st.lists(st.sampled_from(pieces) | st.binary(max_size=3), min_size=1).map(b"".join)


def spoiled(value):
    """The same JSON, with junk in place of one of the values inside it."""

    def at(place):
        inner = value[place]
        strategy = spoiled(inner) | junk if isinstance(inner, dict | list) else junk
        if isinstance(value, dict):
            return strategy.map(lambda new: value | {place: new})
        return strategy.map(lambda new: [*value[:place], new, *value[place + 1 :]])

    return st.one_of([at(p) for p in (value if isinstance(value, dict) else range(len(value)))])


def deliver_one(outbox, *to):
    transport_state.set_fields("default", breakers={})
    mail = queue(*to)
    outbox.deliver()
    result = statuses(mail)
    if mail.state == "queued":
        decisions.cancel(mail)  # or the next example would send it
    return result


@pytest.mark.parametrize("pipelining", [True, False])
def test_garbage_before_the_dot_never_hides_a_delivery(outbox_to, pipelining):
    server = RawSmtpServer(pipelining)
    outbox, proper = outbox_to(server, TIMEOUT=0.3, CONNECTIONS=1), server.replies
    lines = noise(b"250 ", b"250-", b"354 ", b"220 ", b"450 ", b"550 ", b"\r\n", b"\r\n250 ")

    @given(st.sampled_from(["greeting", "ehlo", "mail", "rcpt", "data"]), lines)
    @settings(max_examples=30)
    def check(step, garbage):
        server.replies = proper | {step: garbage + b"\r\n"}
        to = [f"{uuid4()}@example.com" for _ in range(2)]
        for address, status in deliver_one(outbox, *to).items():
            assert server.copies(address) <= (status in ("accepted", "unknown"))

    check()


@pytest.mark.parametrize("name", ["gateway", "postmark", "amazon_ses"])
def test_garbage_in_place_of_http_is_doubt(outbox_to, name):
    api = FakeApi(name)
    outbox = outbox_to(api, TIMEOUT=20)
    starts = st.sampled_from(
        [b"", b"HTTP/1.1 ", b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 100 Go\r\n\r\n"]
    )
    headers = [b"Content-Length: 9", b"Transfer-Encoding: chunked", b"Content-Encoding: gzip"]

    @given(starts, noise(*headers, b"\r\n", b"\r\n\r\n", b"{", b"-1"))
    @settings(max_examples=12)
    def check(start, garbage):
        api.sends.clear()
        api.on_send = lambda request: request.connection.sendall(start + garbage)
        assert (deliver_one(outbox), len(api.sends)) == ({PAT: "unknown"}, 1)

    check()


# A look-up's reply that has our id, and names somebody who is not a recipient.
PAGES = {
    "postmark": {"Messages": [{"Metadata": {"safe_mail_id": "ID"}, "Recipients": [SAM]}]},
    "mailgun": {"items": [{"user-variables": {"safe_mail_id": "ID"}, "recipient": SAM}]},
    "brevo": {"transactionalEmails": [{"tags": ["ID"], "email": SAM, "messageId": "1"}]},
    "sendgrid": {
        "messages": [{"sg_message_id": "1", "to_email": SAM}],
        "custom_args": {"safe_mail_id": "ID"},
    },
}


@pytest.mark.parametrize("name", PAGES)
def test_garbage_in_a_look_up_settles_nothing_and_stops_nothing(outbox_to, monkeypatch, name):
    monkeypatch.setattr(LookupClient, "wait_for_turn", lambda self: None)
    outbox = outbox_to(FakeApi(name), TIMEOUT=20)

    @given(spoiled(PAGES[name]))
    @settings(max_examples=15)
    def check(page):
        mail = EmailAttemptFactory(state="uncertain", to=[PAT, "kim@example.com"])
        body = json.dumps(page).replace('"ID"', f'"{mail.pk}"').encode()
        outbox.server.on_lookup = lambda request: request.reply(200, body)
        outbox.reconcile()
        assert (state(mail), len(events(mail, "looked_up"))) == ("uncertain", 1)

    check()


def test_garbage_in_place_of_a_signature_is_turned_away(outbox_to, client):
    outbox_to(FakeApi("gateway", webhook_secret=base64.b64encode(b"secret").decode()))
    mail = EmailAttemptFactory(state="uncertain", to=[PAT])
    event = json.dumps({"events": [{"id": str(mail.pk), "recipient": PAT, "status": "accepted"}]})
    texts = noise(b"v1,", b"AAAA", b" ", b"9999999999", b"nan").map(lambda b: b.decode("latin-1"))
    headers = {"webhook-id": texts, "webhook-signature": texts}
    headers["webhook-timestamp"] = st.none() | texts

    @given(st.just(event) | st.binary(), st.fixed_dictionaries(headers))
    @settings(max_examples=60)
    def check(body, headers):
        headers["webhook-timestamp"] = headers["webhook-timestamp"] or str(int(time.time()))
        response = client.post("/mail/gateway/default/", body, "application/json", headers=headers)
        assert (response.status_code, state(mail)) == (401, "uncertain")

    check()


def test_garbage_in_an_anymail_event_settles_nothing(db, client, override):
    override(ANYMAIL={"WEBHOOK_SECRET": "hook:s3cret"})
    mail = EmailAttemptFactory(state="uncertain", to=[PAT, "kim@example.com"])
    login = {"Authorization": f"Basic {base64.b64encode(b'hook:s3cret').decode()}"}
    event = {"MessageID": "1", "Email": SAM, "Details": "Full.", "Description": "Bounced."}

    @given(spoiled(event), st.just(str(mail.pk)) | junk)
    @settings(max_examples=60)
    def check(fields, our_id):
        body = fields | {"RecordType": "Bounce", "Type": "HardBounce"}
        body["Metadata"] = {"safe_mail_id": our_id}
        response = client.post(
            "/anymail/postmark/tracking/", body, "application/json", headers=login
        )
        assert (response.status_code, set(statuses(mail).values())) == (200, {"unknown"})

    check()
