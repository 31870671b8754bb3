import json

import pytest

from django_safe_mail.conf import TransportConf
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider
from django_safe_mail.transports.factory import make_live_transport
from django_safe_mail.transports.lookup import LookupClient
from tests.support import PAT, SAM, events, fresh, queue, state, statuses
from tests.support.apis import KEY, FakeApi

from .test_replays import lose_answer

pytestmark = pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailNotSupportedWarning")

OTHER = "00000000-0000-7000-8000-000000000000"


# Each plays a provider that ignores our filter, and has `last` only on its second page.


def postmark(request, last):
    assert request.path == "/messages/outbound"
    ids = [OTHER] * 100 if request.query["offset"] == "0" else [last]
    records = [{"Metadata": {"safe_mail_id": i}, "Recipients": [PAT]} for i in ids]
    return {"TotalCount": 101, "Messages": records}


def mailgun(request, last):
    page = {"/example.com/events": (OTHER, "two"), "/example.com/events/two": (last, "end")}
    if request.path not in page:
        return {"items": []}
    found, following = page[request.path]
    item = {"event": "accepted", "recipient": PAT, "user-variables": {"safe_mail_id": found}}
    return {"items": [item], "paging": {"next": f"https://api.invalid/v3/d/events/{following}"}}


def brevo(request, last):
    assert (request.path, request.query["email"]) == ("/smtp/emails", PAT)
    ids = [OTHER] * 100 if request.query["offset"] == "0" else [last]
    return {"transactionalEmails": [{"email": PAT, "tags": [i]} for i in ids]}


def sendgrid(request, last):
    if request.path == "/logs":
        assert f'to_email = "{PAT}"' in json.loads(request.body)["query"]
        return {"messages": [{"sg_message_id": i, "to_email": PAT} for i in ("one", "two")]}
    return {"custom_args": {"safe_mail_id": last if request.path == "/logs/two" else OTHER}}


def gateway(request, last):
    found, following = (last, None) if "cursor" in request.query else (OTHER, "two")
    return {"events": [{"id": found, "recipient": PAT, "status": "Accepted"}], "next": following}


def mailjet(request, last):
    assert request.path == "/v3/REST/message"
    assert request.query["ShowCustomID"] == request.query["ShowContactAlt"] == "true"
    ids = [OTHER] * 100 if request.query["Offset"] == "0" else [last]
    return {"Data": [{"CustomID": i, "ContactAlt": PAT, "Status": "sent"} for i in ids]}


def sparkpost(request, last):
    assert (request.path, request.query["recipients"]) == ("/events/message", PAT)
    is_first = request.query.get("cursor") != "two="
    event = {"type": "injection", "rcpt_to": PAT, "timestamp": "2027-01-01T10:00:00.000Z"}
    event["rcpt_meta"] = {"safe_mail_id": OTHER if is_first else last}
    links = {"next": "/api/v1/events/message?cursor=two%3D"} if is_first else {}
    return {"results": [event], "links": links}


def mandrill(request, last):
    assert json.loads(request.body)["query"] == f'full_email:"{PAT}"'
    return [{"email": PAT, "state": "sent", "metadata": {"safe_mail_id": i}} for i in (OTHER, last)]


def mailtrap(request, last):
    assert (request.path, request.query["filters[to][value]"]) == ("/email_logs", PAT)
    found, following = (last, None) if "search_after" in request.query else (OTHER, "two")
    record = {"to": PAT, "status": "delivered", "custom_variables": {"safe_mail_id": found}}
    return {"messages": [record], "next_page_cursor": following}


def mailersend(request, last):
    if request.path == "/domains":
        return {
            "data": [{"id": "d1", "name": "other.example"}, {"id": "d2", "name": "example.com"}]
        }
    assert (request.path, request.query["domain_id"]) == ("/emails", "d2")
    found, following = (OTHER, "two") if request.query["page"] == "1" else (last, None)
    return {"data": [{"to": PAT, "status": "sent", "tags": [found]}], "links": {"next": following}}


@pytest.fixture(autouse=True)
def no_rate_limit(monkeypatch):
    monkeypatch.setattr(LookupClient, "wait_for_turn", lambda self: None)


@pytest.fixture(
    params=[
        postmark,
        mailgun,
        brevo,
        sendgrid,
        gateway,
        mailjet,
        sparkpost,
        mandrill,
        mailtrap,
        mailersend,
    ],
    ids=lambda f: f.__name__,
)
def pages(request):
    return request.param


@pytest.fixture
def outbox(outbox_to, pages):
    class Api(FakeApi):
        def transport(self):
            self.options = {"lookup_url": self.url} if self.name == "gateway" else {}
            return super().transport()

    return outbox_to(Api(pages.__name__), TIMEOUT=20)


@pytest.mark.parametrize("is_there", [True, False])
def test_only_a_record_with_our_id_settles_it(outbox, pages, is_there):
    mail = lose_answer(outbox)
    last = str(mail.pk) if is_there else OTHER
    outbox.server.on_lookup = lambda request: request.reply(200, pages(request, last))
    outbox.advance(3600)  # past Brevo's replay window
    outbox.reconcile()
    assert state(mail) == ("sent" if is_there else "uncertain")
    (look_up,) = events(mail, "looked_up")
    assert look_up.detail["result"] == ("found" if is_there else "not found")
    (sent,) = outbox.server.sends
    assert str(mail.pk).encode() in sent.body


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ((200, b""), "not found"),
        ((200, ["what?"]), "failed"),
        ((401, {"error": KEY}), "failed"),
        (None, "failed"),
    ],
)
@pytest.mark.parametrize("pages", [postmark, sendgrid, gateway])
def test_a_useless_answer_is_an_event_and_stops_nothing(outbox, reply, result):
    mail = lose_answer(outbox)
    outbox.server.on_lookup = lambda request: reply and request.reply(*reply)
    outbox.advance(3600)
    waiting = queue()
    outbox.reconcile()
    (look_up,) = events(mail, "looked_up")
    assert (state(mail), look_up.detail["result"], state(waiting)) == ("uncertain", result, "sent")
    assert KEY not in str(look_up.detail)


def test_look_ups_back_off_until_their_budget_is_spent(outbox_to):
    outbox = outbox_to(FakeProvider(replays=False))
    mail = lose_answer(outbox, "drop")
    outbox.reconcile()
    outbox.reconcile()
    assert len(events(mail, "looked_up")) == 1
    for _ in range(14):
        outbox.advance(86400)
        outbox.reconcile()
    assert (len(events(mail, "looked_up")), fresh(mail).check_at) == (10, None)


def test_a_429_on_a_look_up_holds_back_the_others(outbox_to):
    outbox = outbox_to(FakeApi("postmark"))
    lose_answer(outbox)
    lose_answer(outbox)
    outbox.server.on_lookup = lambda request: request.reply(429, {}, {"Retry-After": "600"})
    outbox.reconcile()
    outbox.advance(300)
    outbox.reconcile()
    assert len(outbox.server.lookups) == 1


def test_evidence_settles_only_the_recipients_that_it_names(outbox_to):
    outbox = outbox_to(FakeApi("postmark"))
    outbox.server.will("accept_then_close")
    mail = queue(PAT, SAM)
    outbox.deliver()
    outbox.server.on_lookup = lambda r: r.reply(200, postmark(r, str(mail.pk)))
    outbox.reconcile()
    assert (statuses(mail), mail.state) == ({PAT: "accepted", SAM: "unknown"}, "uncertain")


def test_a_rejected_try_does_not_settle_a_later_one(outbox_to):
    outbox = outbox_to(FakeApi("mailgun"))
    outbox.server.will("defer", "drop")
    mail = queue()
    outbox.deliver()
    outbox.advance(60)
    outbox.deliver()
    item = {"event": "rejected", "recipient": PAT, "user-variables": {"safe_mail_id": str(mail.pk)}}
    outbox.server.on_lookup = lambda request: request.reply(200, {"items": [item]})
    outbox.reconcile()
    assert (state(mail), mail.tries, len(outbox.server.lookups)) == ("uncertain", 2, 1)


@pytest.mark.parametrize("status", ["dropped", "bounced", "blocked"])
def test_what_sendgrid_took_and_did_not_deliver(outbox_to, status):
    outbox = outbox_to(FakeApi("sendgrid"))
    mail = lose_answer(outbox)
    outbox.server.on_lookup = lambda r: r.reply(200, sendgrid(r, str(mail.pk)) | {"status": status})
    outbox.reconcile()
    assert (state(mail), mail.has_failures, mail.recipients[0].reply) == ("sent", True, status)


def test_a_failed_look_up_keeps_no_words_for_sensitive_mail(outbox_to):
    outbox = outbox_to(FakeApi("postmark"))
    mail = lose_answer(outbox)
    EmailAttempt.objects.update(sensitive=True)
    outbox.server.on_lookup = lambda request: request.reply(400, {"Message": "/reset/abc"})
    outbox.reconcile()
    reply = events(mail, "looked_up")[0].detail["reply"]
    assert reply.startswith("HTTP 400")
    assert "reset" not in reply


@pytest.mark.parametrize(
    ("provider", "relay", "api"),
    [
        ("sparkpost", "smtp.eu.sparkpostmail.com", "https://api.eu.sparkpost.com/api/v1/"),
        ("sparkpost", "smtp.sparkpostmail.com", "https://api.sparkpost.com/api/v1/"),
        ("mailgun", "smtp.eu.mailgun.org", "https://api.eu.mailgun.net/v3/"),
    ],
)
def test_an_eu_relay_is_looked_up_in_the_eu(provider, relay, api):
    conf = TransportConf(options={"host": relay}, provider=provider)
    assert make_live_transport(conf).provider.url("") == api


def test_mailtraps_logs_are_not_on_its_sending_host():
    backend = "anymail.backends.mailtrap.EmailBackend"
    provider = make_live_transport(
        TransportConf(backend=backend, options={"api_token": KEY})
    ).provider
    assert provider.url("email_logs") == "https://mailtrap.io/api/email_logs"
