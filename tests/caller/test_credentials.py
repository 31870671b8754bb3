"""Mail that opens an account is sensitive with no setting, and purposes claim mail by `match`."""

import re
from hashlib import md5
from urllib.parse import quote

import pytest
from allauth.account.adapter import DefaultAccountAdapter, get_adapter
from allauth.account.models import EmailAddress, EmailConfirmationHMAC
from allauth.core.context import request_context
from django.contrib.auth.forms import PasswordResetForm
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.core import signing
from django.core.mail import EmailMessage, EmailMultiAlternatives, send_mail

from django_safe_mail import send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import contents
from tests.support import PAT, allows_deprecated, events, fresh, queue, queue_message

pytestmark = allows_deprecated


@pytest.fixture(autouse=True)
def no_rate_limits(override):
    override(ACCOUNT_RATE_LIMITS=False)


@pytest.fixture
def user(django_user_model):
    return django_user_model.objects.create_user("pat", PAT, "forgotten")


@pytest.fixture
def in_request(rf, enter):
    enter(request_context(rf.get("/")))


def assert_arrives_and_is_forgotten(smtp):
    smtp.deliver()
    mail = EmailAttempt.objects.get()
    assert len(smtp.inbox) == 1
    assert (mail.sensitive, mail.subject, contents.load_one(mail)) == (True, "", b"")


@pytest.mark.parametrize("path", ["/accounts/password_reset/", "/allauth/password/reset/"])
def test_a_password_reset(smtp, client, user, path):
    client.post(path, {"email": PAT})
    assert_arrives_and_is_forgotten(smtp)


def test_allauths_confirmation(smtp, client):
    passwords = {"password1": "remembered-42", "password2": "remembered-42"}
    client.post("/allauth/signup/", {"username": "pat", "email": PAT, **passwords})
    assert_arrives_and_is_forgotten(smtp)


def test_a_reset_form_with_its_own_token_and_words(smtp, user):
    class Form(PasswordResetForm):
        def send_mail(self, *args, **kwargs):
            send_mail("Your number", "123456", None, [PAT])

    form = Form({"email": PAT})
    assert form.is_valid()
    form.save(domain_override="example.com")
    assert_arrives_and_is_forgotten(smtp)


def code_mail(code):
    return EmailMessage("Your code", code, to=[PAT])


class SendsItself(DefaultAccountAdapter):
    def send_mail(self, template_prefix, email, context):
        code_mail(context["code"]).send()


class SendsLater(DefaultAccountAdapter):
    def send_mail(self, template_prefix, email, context):
        send_later(code_mail, context["code"])


@pytest.mark.parametrize("adapter", [DefaultAccountAdapter, SendsItself, SendsLater])
def test_a_login_code_of_any_shape(smtp, in_request, adapter):
    adapter().send_mail("account/email/login_code", PAT, {"code": "123456"})
    assert_arrives_and_is_forgotten(smtp)


def test_allauths_notifications_stay_readable(smtp, in_request, user, override):
    override(ACCOUNT_EMAIL_NOTIFICATIONS=True)
    get_adapter().send_notification_mail("account/email/password_changed", user, email=PAT)
    assert not EmailAttempt.objects.get().sensitive


SECRETS = {
    "token": default_token_generator.make_token,
    "code": lambda user: get_adapter().generate_login_code(),
    "key": lambda user: quote(
        EmailConfirmationHMAC(EmailAddress.objects.create(user=user, email=PAT)).key
    ),
}


@pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)
def test_a_secret_is_found_wherever_a_task_puts_it(smtp, user, secret):
    link = f"https://example.com/{'x' * 1000}/{secret(user)}/"
    in_html = EmailMultiAlternatives("Hello", "Hi.", to=[PAT], alternatives=[(link, "text/html")])
    in_merge_data = EmailMessage(to=[PAT])
    in_merge_data.merge_global_data = {"link": link}
    mails = [queue(body=link), queue(subject=link), *map(queue_message, (in_html, in_merge_data))]
    assert [mail.sensitive for mail in mails] == [True] * 4


@pytest.mark.parametrize(
    "text",
    [f"report-{md5(b'').hexdigest()}", signing.dumps(1, salt="unsubscribe"), "SAVE-MORE", "1-2"],
    ids=["checksum", "signed", "coupon", "range"],
)
def test_what_only_looks_like_a_secret_stays_readable(smtp, text):
    assert not queue(body=text).sensitive


def invitation(fails=False):
    link = f"/reset/MQ/{default_token_generator.make_token(User.objects.get())}/"
    if fails:
        raise ValueError(f"Cannot shorten {link}")
    return EmailMessage("Welcome", link, to=[PAT])


def test_a_token_that_a_builder_makes(smtp, user):
    send_later(invitation)
    assert_arrives_and_is_forgotten(smtp)


def test_a_token_in_a_builders_error_is_not_kept(smtp, user):
    mail = send_later(invitation, True)
    smtp.deliver()
    assert re.fullmatch(r"ValueError[^/]*", events(mail)[-1].detail["reply"])


def test_a_token_among_a_builders_arguments(smtp, user):
    assert send_later(code_mail, default_token_generator.make_token(user)).sensitive


def is_code(message):
    return message.subject == "Your code"


@pytest.fixture
def purposes(smtp, configure):
    code = {"match": f"{__name__}.is_code", "sensitive": True, "priority": 5, "expires_after": 60}
    configure(PURPOSES={"other": {}, "code": code, "rest": {"match": lambda message: True}})


def test_the_first_purpose_that_matches_claims_mail_that_has_none(purposes):
    mail = queue_message(code_mail("1"))
    assert (mail.purpose, mail.sensitive, mail.priority) == ("code", True, 5)
    assert queue().purpose == "rest"
    assert queue_message(code_mail("1"), purpose="other").purpose == "other"
    assert queue_message(code_mail("1"), priority=1).priority == 1


def test_a_purpose_claims_what_a_builder_makes(smtp, purposes):
    mail = send_later(code_mail, "1")
    assert_arrives_and_is_forgotten(smtp)
    assert (fresh(mail).purpose, mail.priority) == ("code", 5)
    assert (mail.expires_at - mail.created_at).total_seconds() < 120
