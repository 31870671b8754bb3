"""What providers' APIs answer, and what that proves. The verdicts are model-labelled."""

import json
import socket
import threading
import time
from uuid import uuid4

import pytest
import requests
from anymail.backends import postmark
from anymail.message import AnymailMessage
from django.core.mail import EmailMessage

from django_safe_mail.conf import TransportConf
from django_safe_mail.message.freeze import freeze
from django_safe_mail.testing.http import response
from django_safe_mail.transports.factory import make_live_transport
from django_safe_mail.transports.types import Handoff
from tests.support import PAT, SAM, last_report, queue, queue_message, state, statuses
from tests.support.apis import SES_V1, FakeApi

pytestmark = pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailNotSupportedWarning")


def hand_over(transport, message=None):
    frozen = freeze(message or EmailMessage("Hello", "Hi.", to=[PAT]), mail_id := uuid4(), 2**25)
    recipients = tuple(frozen.fields.recipients)
    return transport.send(Handoff(mail_id, uuid4(), frozen, recipients, time.monotonic() + 20))


def transport_to(api, **settings):
    entry = api.transport()
    conf = TransportConf(backend=entry["BACKEND"], options=entry["OPTIONS"], **settings)
    return make_live_transport(conf)


def ses(status, kind):
    return "amazon_ses", (status, {"message": "…"}, {"X-Amzn-ErrorType": kind})


def ses_v1(kind):
    return "django_ses", (400, f"<E><Error><Code>{kind}</Code></Error></E>".encode())


def postmark_code(code):
    return "postmark", (422, {"ErrorCode": code, "Message": "…"})


def mailersend(field, text):
    return "mailersend", (422, {"message": text, "errors": {field: [text]}})


def mandrill(status, reason=None):
    return "mandrill", (200, [{"email": PAT, "status": status, "reject_reason": reason}])


def mailjet(status, code):
    return "mailjet", (status, {"Messages": [{"Status": "error", "Errors": [{"ErrorCode": code}]}]})


def postal(code):
    return "postal", (200, {"status": "error", "data": {"code": code}})


REPLIES = {
    "unexplained": [
        ses(400, "MessageRejected"),
        ses(400, "MailFromDomainNotVerifiedException"),
        ses(403, "AccessDeniedException"),
        ses(404, "NotFoundException"),
        ses_v1("MessageRejected"),
        *map(postmark_code, [400, 401, 412, 1235, 9999]),
        mailersend("from.email", "Quota reached. #MS42204"),
        mailersend("from.email", "The from.email domain must be verified. #MS42207"),
        mailersend("to", "The trial's limit of unique recipients is reached. #MS42225"),
        *(mandrill("rejected", why) for why in ("unsigned", "invalid-sender", "test-mode-limit")),
        ("mandrill", (404, {"status": "error", "name": "Unknown_Subaccount"})),
        ("sparkpost", (400, {"errors": [{"code": "7001", "message": "Invalid domain"}]})),
        ("mailgun", (400, {"message": "Sandbox subdomains are for test purposes only."})),
        ("mailgun", (404, {"message": "Domain not found"})),
        mailjet(403, "send-0008"),
        mailjet(400, "send-0007"),
        mailjet(200, "send-0008"),
        postal("UnauthenticatedFromAddress"),
        ("brevo", (400, {"code": "invalid_parameter", "message": "Sender is invalid / inactive"})),
        ("resend", (403, {"name": "validation_error", "message": "Domain not verified"})),
        ("resend", (400, {"name": "validation_error", "message": "API key is invalid"})),
        ("sendgrid", (403, {"errors": [{"field": "from"}]})),
        ("sendgrid", (400, {"errors": [{"field": "ip_pool_name"}]})),
        ("scaleway", (400, {"type": "invalid_arguments", "details": [{"argument_name": "from"}]})),
        ("mailtrap", (403, {"success": False, "errors": ["Account is banned"]})),
        ("unisender_go", (403, {"status": "error", "code": 901})),
        ("gateway", (403, {})),
        ("postmark", (403, b"<html>Blocked by the firewall</html>")),
        ses(400, "ExpiredToken"),
        ("scaleway", (412, {"type": "precondition_failed"})),
        ("mandrill", (400, {"name": "ValidationError", "message": "You must specify a key value"})),
        ("resend", (422, {"name": "validation_error", "message": "The domain is not verified"})),
        ("brevo", (400, {"code": "invalid_parameter", "message": "Your account is not active"})),
    ],
    "fault": [
        ses(400, "SendingPausedException"),
        ses(429, "TooManyRequestsException"),
        ses_v1("Throttling"),
        *map(postmark_code, [10, 405, 413]),
        ("mandrill", (401, {"status": "error", "name": "Invalid_Key"})),
        ("mandrill", (402, {"status": "error", "name": "PaymentRequired"})),
        ("sparkpost", (420, {"errors": [{"message": "Exceed Sending Limit (hourly)"}]})),
        ("mailjet", (401, {"ErrorCode": "mj-0001"})),
        postal("ServerSuspended"),
        ("brevo", (402, {"code": "not_enough_credits"})),
        ("resend", (429, {"name": "daily_quota_exceeded"})),
        ("sendgrid", (401, {"errors": [{"message": "Maximum credits exceeded"}]})),
    ],
    "permanent": [
        postmark_code(300),
        mandrill("rejected", "hard-bounce"),
        ("mandrill", (400, {"status": "error", "name": "ValidationError"})),
        ("mailgun", (413, b"Request Entity Too Large")),
        mailjet(400, "mj-0013"),
        ("gateway", (422, {"error": "The password in the body is too short"})),
    ],
    "unknown": [("postmark", (418, {})), ("resend", (418, {})), ("amazon_ses", (400, {}))],
    "temporary": [
        ("unisender_go", (200, {"emails": [], "failed_emails": {PAT: "temporary_unavailable"}})),
    ],
    "accepted": [mandrill("scheduled")],
}


@pytest.mark.parametrize("verdict", REPLIES)
def test_what_a_reply_proves(enter, verdict):
    api, transports, wrong = enter(FakeApi("gateway")), {}, []
    for name, reply in REPLIES[verdict]:
        if name not in transports:
            played = FakeApi(name)
            played.port = api.port
            transports[name] = transport_to(played)
        api.on_send = lambda request, reply=reply: request.reply(*reply)
        api.sends.clear()
        answer = hand_over(transports[name]).answer_for(PAT)
        if (answer.verdict, len(api.sends)) != (verdict, 1):
            wrong.append((name, reply, answer))
    assert wrong == []


def test_each_status_of_an_ses_bulk_send_is_read(enter):
    api = enter(FakeApi("amazon_ses"))
    transport = transport_to(api)
    for status, verdict in {
        "ACCOUNT_THROTTLED": "fault",
        "ACCOUNT_DAILY_QUOTA_EXCEEDED": "fault",
        "ACCOUNT_SENDING_PAUSED": "fault",
        "ACCOUNT_SUSPENDED": "fault",
        "MAIL_FROM_DOMAIN_NOT_VERIFIED": "unexplained",
        "TRANSIENT_FAILURE": "temporary",
        "MESSAGE_REJECTED": "permanent",
    }.items():
        for second, others in [(status, verdict), ("SUCCESS", "accepted")]:
            body = {"BulkEmailEntryResults": [{"Status": status}, {"Status": second}]}
            api.on_send = lambda request, body=body: request.reply(200, body)
            message = AnymailMessage(to=[PAT, SAM], cc=["cc@example.com"], template_id="welcome")
            answers = hand_over(transport, message).answers
            assert [answer.verdict for answer in answers.values()] == [verdict, others, others]


def test_ses_rejects_an_entry_of_a_bulk_send_for_an_unverified_sender_too(enter):
    api = enter(FakeApi("amazon_ses"))
    entry = {"Status": "MESSAGE_REJECTED", "Error": "Email address is not verified."}
    api.on_send = lambda request: request.reply(200, {"BulkEmailEntryResults": [entry]})
    outcome = hand_over(transport_to(api), AnymailMessage(to=[PAT], template_id="welcome"))
    assert outcome.answer_for(PAT).verdict == "unexplained"


def test_each_entry_of_a_postmark_batch_is_read(outbox_to):
    outbox = outbox_to(FakeApi("postmark"))
    entries = [{"ErrorCode": 412, "Message": "Pending approval"}, outbox.server.api.success[1]]
    outbox.server.on_send = lambda request: request.reply(200, entries)
    mail = queue_message(AnymailMessage("Hello", "Hi.", to=[SAM, PAT], merge_data={}))
    outbox.deliver()
    assert statuses(mail) == {SAM: "waiting", PAT: "accepted"}


def test_an_unverified_sender_loses_nothing_and_holds_up_no_other(outbox_to):
    outbox = outbox_to(api := FakeApi("sendgrid"), TIMEOUT=20)

    def verify(request):
        if b"new@example.com" in request.body:
            request.reply(403, {"errors": [{"field": "from"}]})
        else:
            request.connection.sendall(api.accept(request))

    api.on_send = verify
    held = [queue_message(EmailMessage("Hi", "Hi.", "new@example.com", [PAT])) for _ in range(5)]
    outbox.deliver()
    other = queue()
    outbox.deliver()
    assert (state(other), {state(mail) for mail in held}) == ("sent", {"queued"})
    del api.on_send
    outbox.advance(3600)
    outbox.deliver()
    assert ({state(mail) for mail in held}, len(api.inbox)) == ({"sent"}, 6)


@pytest.mark.parametrize("domain", ["bücher.example", "straße.example"])
def test_mailjet_takes_a_unicode_address(outbox_to, domain):
    outbox = outbox_to(FakeApi("mailjet"))

    def echo(request):
        to = json.loads(request.body)["Messages"][0]["To"][0] | {"MessageID": 7}
        request.reply(200, {"Messages": [{"Status": "success", "To": [to]}]})

    outbox.server.on_send = echo
    mail = queue(f"pat@{domain}")
    outbox.deliver()
    assert state(mail) == "sent"


def test_an_option_that_cannot_go_in_a_header_has_sent_nothing(outbox_to):
    outbox = outbox_to(FakeApi("sparkpost", subaccount=123))
    mail = queue()
    outbox.deliver()
    assert (state(mail), last_report(mail)["phase"]) == ("queued", "prepare")


def test_what_an_api_lacks_is_refused_while_preparing(enter):
    outcome = hand_over(
        transport_to(enter(FakeApi("postmark"))), AnymailMessage(to=[PAT], tags=["a", "b"])
    )
    assert (outcome.verdict, outcome.phase) == ("permanent", "prepare")


class PostsByItself(postmark.EmailBackend):
    def _send(self, message):
        return requests.post(self.api_url, b"{}", timeout=20).ok


class FallsBackByItself(postmark.EmailBackend):
    def post_to_esp(self, payload, message):
        try:
            return self.session.post("nowhere://")
        except OSError:
            return requests.post(self.api_url, b"{}", timeout=20)


@pytest.mark.parametrize("backend", ["PostsByItself", "FallsBackByItself"])
def test_a_request_that_we_did_not_see_is_in_doubt(outbox_to, backend):
    outbox = outbox_to(FakeApi("postmark"), BACKEND=f"{__name__}.{backend}")
    outbox.server.will("accept_then_close")
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == ("uncertain", 1)


@pytest.mark.parametrize("name", ["gateway", "postmark", "django_ses"])
def test_a_lost_answer_is_doubt_even_if_requests_passes_our_layer_by(enter, monkeypatch, name):
    def send(session, request, **settings):
        return requests.adapters.HTTPAdapter().send(request, timeout=20)

    monkeypatch.setattr(requests.Session, "send", send)
    api = enter(FakeApi(name))
    api.will("accept_then_close")
    assert (hand_over(transport_to(api)).verdict, len(api.sends)) == ("unknown", 1)


@pytest.mark.parametrize(("size", "has_ours"), [(900, True), (980, False)])
def test_our_id_never_tips_metadata_over_a_limit(enter, size, has_ours):
    api = enter(FakeApi("mailtrap"))
    hand_over(transport_to(api), AnymailMessage("Hi", "Hi.", to=[PAT], metadata={"a": "x" * size}))
    sent = json.loads(api.sends[0].body)["custom_variables"]
    assert (len(json.dumps(sent)) <= 1000, "safe_mail_id" in sent) == (True, has_ours)


def test_django_ses_asks_for_its_rate_before_it_sends(enter, monkeypatch):
    monkeypatch.setattr("django_ses.cached_rate_limits", {})
    api = enter(FakeApi("django_ses", aws_auto_throttle=0.5))
    quota = "<GetSendQuotaResult><MaxSendRate>100</MaxSendRate></GetSendQuotaResult>"
    replies = [(403, ses_v1("AccessDenied")[1][1]), (200, SES_V1.format(quota).encode())]
    api.on_send = lambda request: request.reply(*(replies.pop(0) if replies else api.api.success))
    transport = transport_to(api)
    assert [hand_over(transport).verdict for _ in range(2)] == ["fault", "accepted"]
    assert [b"Action=SendRawEmail" in request.body for request in api.sends] == [False, False, True]


def test_django_ses_on_version_2_of_the_api(enter):
    api = enter(FakeApi("django_ses", use_ses_v2=True))
    transport = transport_to(api)
    api.on_send = lambda request: request.reply(500, {})
    assert (hand_over(transport).verdict, len(api.sends)) == ("unknown", 1)
    api.on_send = lambda request: request.reply(200, {"MessageId": "id-1"})
    assert hand_over(transport).provider_id == "id-1"


def test_a_refusal_that_comes_before_the_upload_ends(enter):
    listener, api = enter(socket.create_server(("127.0.0.1", 0))), FakeApi("gateway")
    api.port = listener.getsockname()[1]

    def refuse():
        with listener.accept()[0] as connection:
            connection.recv(1024)
            connection.sendall(response(413, {}))

    threading.Thread(target=refuse, daemon=True).start()
    message = EmailMessage("Hello", "Hi.", to=[PAT])
    message.attach("large.bin", bytes(6 * 2**20), "application/octet-stream")
    assert hand_over(transport_to(api), message).verdict == "permanent"
