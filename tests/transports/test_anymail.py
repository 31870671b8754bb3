import base64
import json
from datetime import datetime
from email.mime.multipart import MIMEMultipart

import pytest
from anymail.backends import postmark
from anymail.exceptions import AnymailCancelSend
from anymail.message import AnymailMessage
from anymail.signals import post_send, pre_send
from django.core.mail import EmailMessage
from django.db import connection
from django.utils import timezone
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from django_safe_mail.transports.providers import Provider
from django_safe_mail.transports.types import Verdict
from tests.support import PAT, SAM, last_report, queue, queue_message, state, statuses
from tests.support.apis import FakeApi


@pytest.fixture
def outbox(outbox_to):
    return outbox_to(FakeApi("postmark"), TIMEOUT=20)


def posted(outbox):
    outbox.deliver()
    (request,) = outbox.server.sends
    return json.loads(request.body)


def test_what_is_set_arrives_and_what_is_not_stays_unset(outbox):
    message = AnymailMessage(to=[PAT], tags=["receipt"], metadata={"order": 42}, template_id=7)
    message.merge_global_data = {"name": "Pat"}
    mail = queue_message(message)
    assert posted(outbox) == {
        "From": "Shop <shop@example.com>",
        "To": PAT,
        "Tag": "receipt",
        "Metadata": {"order": 42, "safe_mail_id": str(mail.pk)},
        "TemplateId": 7,
        "TemplateModel": {"name": "Pat"},
    }


def test_merge_data_survives(outbox):
    queue_message(AnymailMessage(to=[PAT], template_id=7, merge_data={PAT: {"name": "Pat"}}))
    assert "Pat" in json.dumps(posted(outbox))


def test_inline_images_and_attachments_survive(outbox):
    message = AnymailMessage("Hello", "Hi.", to=[PAT])
    content_id = message.attach_inline_image(b"GIF89a\0\xff", subtype="gif", domain="example")
    message.attach("a.csv", "a\nb\r\n", "text/csv")
    queue_message(message)
    image, table = posted(outbox)["Attachments"]
    assert (image["ContentID"], table["Name"]) == (f"cid:{content_id}", "a.csv")
    assert [base64.b64decode(f["Content"]) for f in (image, table)] == [
        b"GIF89a\0\xff",
        b"a\nb\r\n",
    ]


def test_a_naive_send_at_means_the_callers_time_zone(outbox_to):
    outbox = outbox_to(FakeApi("resend"))
    with timezone.override("Asia/Tokyo"):
        queue_message(AnymailMessage(to=[PAT], send_at=datetime.fromisoformat("2030-01-01T09:00")))
    assert posted(outbox)["scheduled_at"] == "2030-01-01T09:00:00+09:00"


def test_our_id_is_left_out_where_there_is_no_room_for_it(outbox):
    queue_message(AnymailMessage(to=[PAT], metadata=dict.fromkeys("abcdefghij", "1")))
    assert len(posted(outbox)["Metadata"]) == 10


def test_each_recipient_has_a_result(outbox_to):
    outbox = outbox_to(FakeApi("mandrill"))
    results = [{"email": PAT, "status": "sent", "_id": "a"}, {"email": SAM, "status": "rejected"}]
    outbox.server.on_send = lambda request: request.reply(200, results)
    mail = queue("PAT@example.com", SAM)
    outbox.deliver()
    assert statuses(mail) == {"PAT@example.com": "accepted", SAM: "refused"}


def test_part_of_a_mailjet_batch_can_succeed_under_a_400(outbox_to):
    outbox = outbox_to(FakeApi("mailjet"))
    refusal = {"Status": "error", "Errors": [{"ErrorCode": "mj-0013"}]}
    results = [{"Status": "success", "To": [{"Email": PAT, "MessageID": 1}]}, refusal]
    outbox.server.on_send = lambda request: request.reply(400, {"Messages": results})
    mail = queue_message(AnymailMessage("Hello", "Hi.", to=[PAT, SAM], merge_data={}))
    outbox.deliver()
    assert statuses(mail) == {PAT: "accepted", SAM: "refused"}


@pytest.mark.parametrize(
    ("signal", "error", "expected", "posts"),
    [
        (post_send, RuntimeError, "sent", 1),
        (pre_send, AnymailCancelSend, "refused", 0),
        (pre_send, RuntimeError, "queued", 0),
    ],
)
def test_a_receiver_that_raises(outbox, request, signal, error, expected, posts):
    def fail(**kwargs):
        raise error

    signal.connect(fail)
    request.addfinalizer(lambda: signal.disconnect(fail))
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.server.sends)) == (expected, posts)


def test_a_receivers_database_connection_is_given_back_after_each_mail(outbox_to, request):
    outbox, was_open = outbox_to(FakeApi("postmark"), TIMEOUT=20, CONNECTIONS=1), []

    def query(**kwargs):
        was_open.append(connection.connection is not None)
        connection.ensure_connection()

    post_send.connect(query)
    request.addfinalizer(lambda: post_send.disconnect(query))
    queue(), queue()
    outbox.deliver()
    assert was_open == [False, False]


class MountsRetries(postmark.EmailBackend):
    def create_session(self):
        session = super().create_session()
        retry = Retry(total=3, allowed_methods=None, status_forcelist=[502])
        session.mount("http://", HTTPAdapter(max_retries=retry))
        return session


class LoopsItself(postmark.EmailBackend):
    def post_to_esp(self, payload, message):
        try:
            return super().post_to_esp(payload, message)
        except Exception:
            return super().post_to_esp(payload, message)


@pytest.mark.parametrize("backend", ["MountsRetries", "LoopsItself"])
def test_a_subclass_cannot_post_twice(outbox_to, backend):
    outbox = outbox_to(FakeApi("postmark"), BACKEND=f"{__name__}.{backend}")
    outbox.server.will("accept_then_garble")
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.server.sends)) == ("uncertain", 1)


class Signed(EmailMessage):
    def message(self, **kwargs):
        return MIMEMultipart("signed", _subparts=[super().message()])


@pytest.mark.parametrize("api", ["postmark", "gateway"])
def test_a_signed_body_is_refused_and_never_stripped(outbox_to, api):
    outbox = outbox_to(FakeApi(api))
    mail = queue_message(Signed("Hello", "Hi.", to=[PAT]))
    outbox.deliver()
    assert (state(mail), outbox.server.sends) == ("refused", [])
    assert "signature" in last_report(mail)["reply"]


def test_what_the_api_cannot_carry_is_refused(outbox):
    mail = queue_message(AnymailMessage(to=[PAT], tags=["one", "too many"]))
    outbox.deliver()
    assert (state(mail), outbox.server.sends) == ("refused", [])


def test_ses_parameters_that_botocore_rejects_are_refused(outbox_to):
    outbox = outbox_to(FakeApi("amazon_ses"), TIMEOUT=20)
    mail = queue_message(AnymailMessage("Hello", "Hi.", to=[PAT], esp_extra={"NoSuchField": 1}))
    outbox.deliver()
    assert (state(mail), outbox.server.sends) == ("refused", [])


class Teapot(Provider):
    refusals = {418: Verdict.PERMANENT}


def test_a_project_can_add_a_provider(outbox_to):
    outbox = outbox_to(FakeApi("postmark"), PROVIDER=f"{__name__}.Teapot")
    outbox.server.on_send = lambda request: request.reply(418, {})
    mail = queue()
    outbox.deliver()
    assert state(mail) == "refused"
