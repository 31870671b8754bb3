import json

import pytest

from django_safe_mail.testing import FakeProvider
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


@pytest.fixture(params=[postmark, mailgun, brevo, sendgrid, gateway], ids=lambda f: f.__name__)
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
    assert len(outbox.server.sends) == 1


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ((200, b""), "not found"),
        ((200, ["what?"]), "failed"),
        ((401, {"error": KEY}), "failed"),
        (None, "failed"),
    ],
)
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
