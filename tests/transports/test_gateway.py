"""The gateway's protocol, and the HTTP layer beneath it."""

import base64
import json
import ssl
from email.utils import formatdate

import pytest
import trustme
from django.core.mail import EmailMessage

from django_safe_mail import DeliveryRefused, DeliveryUncertain
from django_safe_mail.backends import GatewayBackend
from django_safe_mail.storage import clock
from django_safe_mail.testing import FakeProvider
from django_safe_mail.worker import transport_state
from tests.caller.test_fidelity import CASES, PNG
from tests.support import (
    PAT,
    SAM,
    allows_deprecated,
    fresh,
    last_report,
    queue,
    queue_message,
    state,
    statuses,
)
from tests.support.apis import KEY, FakeApi


@pytest.fixture
def outbox(outbox_to):
    return outbox_to(FakeApi("gateway"), TIMEOUT=20)


@allows_deprecated
def test_the_request(outbox):
    mail = queue_message(CASES["inline image and headers"]())
    outbox.deliver()
    (request,) = outbox.server.sends
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.headers["Idempotency-Key"] == str(fresh(mail).claim_token)
    assert request.headers["X-Correlation-Id"] == str(mail.pk)
    image = {"name": None, "type": "image/png", "content_id": "logo"}
    assert json.loads(request.body) == {
        "id": str(mail.pk),
        "from": "Shop <shop@example.com>",
        "to": [PAT],
        "cc": ["cc@example.com"],
        "bcc": ["hidden@example.com"],
        "reply_to": [SAM],
        "subject": "Hello",
        "headers": {"X-Order": "42"},
        "bodies": [
            {"type": "text/plain", "content": "Hi."},
            {"type": "text/html", "content": '<img src="cid:logo">'},
        ],
        "attachments": [image | {"content": base64.b64encode(PNG).decode()}],
        "tags": [],
        "metadata": {},
    }


@pytest.mark.parametrize(("rejected", "expected"), [([SAM], "sent"), ([PAT, SAM], "refused")])
def test_rejected_recipients(outbox, rejected, expected):
    reply = {"id": 7, "rejected": {address.upper(): "suppressed" for address in rejected}}
    outbox.server.on_send = lambda request: request.reply(200, reply)
    mail = queue(PAT, SAM)
    outbox.deliver()
    assert (state(mail), statuses(mail)[SAM]) == (expected, "refused")


class Adapted(GatewayBackend):
    def payload(self, message, correlation_id):
        return {"rcpt": message.to, "title": message.subject[0]}

    def read_reply(self, body):
        return body["ticket"], {}


def test_two_methods_adapt_it_to_another_api(outbox_to):
    outbox = outbox_to(FakeApi("gateway"), BACKEND=f"{__name__}.Adapted")
    outbox.server.on_send = lambda request: request.reply(200, {"ticket": "T1"})
    mail, breaks_payload = queue(), queue(subject="")
    outbox.deliver()
    assert [json.loads(r.body) for r in outbox.server.sends] == [{"rcpt": [PAT], "title": "H"}]
    assert (fresh(mail).recipients[0].provider_id, state(breaks_payload)) == ("T1", "queued")


def test_it_also_sends_without_the_outbox():
    message = EmailMessage("Hello", "Hi.", to=[PAT])
    with FakeProvider() as server:
        server.will("accept", "refuse", "drop", "drop")
        backend = GatewayBackend(url=server.url)
        assert backend.send_messages([message]) == len(server.inbox) == 1
        with pytest.raises(DeliveryRefused):
            backend.send_messages([message])
        with pytest.raises(DeliveryUncertain):
            backend.send_messages([message])
        assert GatewayBackend(url=server.url, fail_silently=True).send_messages([message]) == 0


def test_a_server_that_closes_kept_connections_causes_no_doubt(outbox):
    reply = (200, {"id": 1}, {"Connection": "keep-alive"})
    outbox.server.on_send = lambda request: request.reply(*reply)
    mails = [queue() for _ in range(40)]
    outbox.deliver()
    assert {state(mail) for mail in mails} == {"sent"}


def test_an_endless_reply_is_cut_off(outbox):
    outbox.server.on_send = lambda request: request.reply(200, {"id": 1, "x": "x" * 5 * 2**20})
    mail = queue()
    outbox.deliver()
    assert state(mail) == "uncertain"
    assert "over 4194304 bytes" in last_report(mail)["reply"]


def test_retry_after_may_be_a_date(outbox):
    later = {"Retry-After": formatdate(clock.now().timestamp() + 600, usegmt=True)}
    outbox.server.on_send = lambda request: request.reply(429, {}, later)
    queue()
    outbox.deliver()
    assert (
        500
        < (transport_state.read("default").holds["*"].probe_at - clock.now()).total_seconds()
        <= 601
    )


def test_a_503_slows_the_transport_so_that_a_backlog_does_not_turn_to_doubt(outbox_to):
    outbox = outbox_to(FakeApi("gateway"), TIMEOUT=20, CONNECTIONS=8)
    outbox.server.on_send = lambda request: request.reply(503, {})
    mails = [queue() for _ in range(60)]
    outbox.deliver()
    assert 1 <= [state(mail) for mail in mails].count("uncertain") <= 16


def test_a_proxy_is_used(outbox, enter, monkeypatch):
    proxy = enter(FakeApi("gateway"))
    monkeypatch.setenv("http_proxy", proxy.url)
    proxy.will("accept", "accept_then_close")
    mails = [queue(), queue()]
    outbox.deliver()
    assert (len(proxy.inbox), outbox.inbox) == (2, [])
    assert sorted(state(mail) for mail in mails) == ["sent", "uncertain"]


@pytest.mark.parametrize(("trusted", "expected"), [(True, "sent"), (False, "queued")])
def test_tls(outbox_to, monkeypatch, tmp_path, trusted, expected):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))

    class Secure(FakeApi):
        url = property(lambda self: f"https://127.0.0.1:{self.port}/")

        def wrap(self, listening):
            return context.wrap_socket(listening, server_side=True)

    outbox = outbox_to(Secure("gateway"), TIMEOUT=20)
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == (expected, trusted)
    assert ("tls" in last_report(mail)["timings"]) == trusted
