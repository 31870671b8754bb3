"""Other apps' mail goes through the outbox unchanged."""

import re

from allauth.account.models import EmailAddress

from tests.support import PAT, allows_deprecated

pytestmark = allows_deprecated


def link_in(arrival):
    return re.search(r"http://testserver(\S+)", arrival.message.get_body().get_content())[1]


def test_djangos_password_reset(smtp, client, django_user_model):
    user = django_user_model.objects.create_user("pat", PAT, "forgotten")
    client.post("/accounts/password_reset/", {"email": PAT})
    smtp.deliver()
    form = client.get(link_in(smtp.inbox[0])).url
    client.post(form, {"new_password1": "remembered-42", "new_password2": "remembered-42"})
    user.refresh_from_db()
    assert user.check_password("remembered-42")


def test_allauths_sign_up(smtp, client):
    passwords = {"password1": "remembered-42", "password2": "remembered-42"}
    client.post("/allauth/signup/", {"username": "pat", "email": PAT, **passwords})
    smtp.deliver()
    client.post(link_in(smtp.inbox[0]))
    assert EmailAddress.objects.get().verified
