"""What is left of `send_later` mail after `erase_address`, and of sensitive mail once settled."""

import logging
from base64 import b64encode

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.core.mail import EmailMessage

from django_safe_mail import cancel, erase_address, send_later
from django_safe_mail.models import BlockedAddress, Content, EmailAttempt
from django_safe_mail.storage import contents
from django_safe_mail.testing import FlakySmtpServer
from tests.support import PAT, SAM, events, fresh, queue, state
from tests.support.apis import FakeApi

TOKEN = "c5h2k1-0f3a9be41d"
LINK = f"https://shop.example/reset/?id={TOKEN}"


def everything_held(content=True):
    models = apps.get_app_config("django_safe_mail").get_models()
    rows = [list(model.objects.values_list()) for model in models if model is not Content]
    stored = [contents.load_one(mail) for mail in EmailAttempt.objects.all() if content]
    return repr([rows, stored]).lower()


def to_addresses(given):
    return EmailMessage("Hello", "Hi.", to=given["to"])


def to_user(pk):
    return EmailMessage("Hello", "Hi.", to=[User.objects.get(pk=pk).email])


def failing(what):
    raise ValueError(f"Cannot mail {PAT if what == 'address' else LINK}")


def test_unbuilt_mail_that_names_the_address_is_stopped_and_erased(smtp):
    send_later(to_addresses, {"to": ["Pat <PAT@example.com>"]})
    send_later(to_addresses, {"to": [PAT]}, key="earlier")
    cancel("earlier")
    send_later(to_addresses, {"to": ["sam@example.com", "pat@example.com.au"]})
    assert erase_address(PAT) == (2, [])
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[SAM, "pat@example.com.au"]]
    assert PAT not in everything_held().replace("pat@example.com.au", "")


def test_unbuilt_mail_that_may_be_for_others_is_pending_and_never_reaches_the_address(smtp):
    users = [User.objects.create(username=address, email=address) for address in (PAT, SAM)]
    mails = [send_later(to_user, user.pk) for user in users]
    mails.append(send_later(to_addresses, {"to": [PAT, SAM]}))
    assert set(erase_address(PAT).pending) == set(mails)
    smtp.deliver()
    assert (smtp.server.copies(PAT), smtp.server.copies(SAM)) == (0, 2)
    assert erase_address(PAT) == (2, [])
    assert PAT not in everything_held()
    smtp.advance(1)
    queue(PAT)
    smtp.deliver()
    assert smtp.server.copies(PAT) == 1


def test_a_builders_error_that_quotes_the_address_is_erased(smtp, configure):
    configure(RETRY_DELAYS=[])
    mail = send_later(failing, "address")
    smtp.deliver()
    assert (state(mail), PAT in everything_held()) == ("refused", True)
    assert erase_address(PAT) == (1, [])
    assert PAT not in everything_held()


class QuotingServer(FlakySmtpServer):
    reply = ""

    async def handle_DATA(self, *arguments):
        return self.reply


@pytest.fixture
def assert_no_token(configure, caplog):
    caplog.set_level(logging.DEBUG, "django_safe_mail")

    def check(outbox, mail):
        outbox.deliver()
        assert len(events(mail)) >= 2
        assert TOKEN not in caplog.text
        # The content stays for as long as the mail may still have to go.
        assert TOKEN not in everything_held(content=bool(fresh(mail).settled_at))

    configure(PURPOSES={"reset": {"sensitive": True}})
    return check


@pytest.mark.parametrize("code", ["250 Ok", "451 4.7.1", "550 5.7.1", "554 5.6.0", "421", "Eh?"])
def test_an_smtp_reply_that_quotes_the_link_is_not_kept(assert_no_token, outbox_to, code):
    smtp = outbox_to(QuotingServer())
    smtp.server.reply = f"{code} scanned {LINK}"
    assert_no_token(smtp, queue(subject=TOKEN, body=LINK, purpose="reset"))


@pytest.mark.parametrize("status", [401, 422])
def test_an_api_reply_that_quotes_the_link_is_not_kept(assert_no_token, outbox_to, status):
    api = outbox_to(FakeApi("gateway"))
    api.server.on_send = lambda request: request.reply(status, {"error": LINK})
    assert_no_token(api, queue(body=LINK, purpose="reset"))


def test_a_builders_error_that_quotes_the_link_is_not_kept(assert_no_token, smtp):
    assert_no_token(smtp, send_later(failing, "link", purpose="reset"))


def test_a_bounce_that_quotes_the_link_is_not_kept(assert_no_token, outbox_to, override, client):
    override(ANYMAIL={"WEBHOOK_SECRET": "user:secret"})
    api = outbox_to(FakeApi("postmark"))
    mail = queue(body=LINK, purpose="reset")
    api.deliver()
    bounce = {"RecordType": "Bounce", "Type": "HardBounce", "Email": PAT, "MessageID": "id-1"}
    bounce |= {"Details": LINK, "Description": LINK, "Metadata": {"safe_mail_id": str(mail.pk)}}
    login = {"Authorization": f"Basic {b64encode(b'user:secret').decode()}"}
    client.post("/anymail/postmark/tracking/", bounce, "application/json", headers=login)
    assert (fresh(mail).recipients[0].bounced, BlockedAddress.objects.count()) == (True, 1)
    assert_no_token(api, mail)
