"""Every URL against each permission. A new URL fails here until it is listed."""

import pytest
from django.contrib import admin
from django.test import Client

from django_safe_mail.admin.choices import CHOICES
from django_safe_mail.models import EmailAttempt
from django_safe_mail.worker import transport_state
from tests.support import state

from .support import PERMISSIONS, buttons, page_of, rich_message, select, tokens, url

NEEDS = {
    "changelist": {"view"},
    "overview": {"view"},
    "change": {"view"},
    "content": {"view", "read"},
    "eml": {"view", "read"},
    "attachment": {"view", "read"},
    "decide": {"view", "decide"},
    "pause": {"view", "pause"},
    "delete": {"view", "delete"},
    "delete_selected": {"view", "delete"},
}
PATTERNS = {
    str(pattern.name).removeprefix("django_safe_mail_emailattempt_"): pattern
    for pattern in admin.site.get_model_admin(EmailAttempt).urls
}
CHANGING = ("decide", "pause", "delete", "delete_selected")


@pytest.fixture
def mail(make):
    return make("refused", message=rich_message())


def visit(client, view, mail):
    values = {"attempt_id": mail.pk, "object_id": mail.pk, "number": 0, "name": "send-again"}
    address = url(view, *(values[name] for name in PATTERNS[view].pattern.converters))
    if view in CHANGING:
        form = {"mails": tokens(mail), "transport": "default", "pause": "", "post": "yes"}
        return client.post(address, form)
    return client.get(address)


def traces():
    mails = list(EmailAttempt.objects.values_list("pk", "version", "events"))
    return sorted(mails), transport_state.read("default").paused


@pytest.mark.parametrize("view", PATTERNS)
def test_a_url_needs_its_permissions_and_no_others(mail, staff, view):
    before = traces()
    for lacking in NEEDS[view]:
        client = staff(*PERMISSIONS.keys() - {lacking}, name=f"all but {lacking}")
        assert visit(client, view, mail).status_code == 403, lacking
    assert traces() == before
    response = visit(staff(*NEEDS[view]), view, mail)
    response.getvalue()
    assert response.status_code == (302 if view in CHANGING else 200)


def test_every_url_is_for_staff_only(mail, reviewer, django_user_model):
    django_user_model.objects.update(is_staff=False)
    for client in (Client(), reviewer):
        for view in PATTERNS:
            assert visit(client, view, mail).url.startswith("/admin/login/"), view


def test_every_change_needs_a_csrf_token(mail, admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    assert [visit(client, view, mail).status_code for view in CHANGING] == [403] * 4


@pytest.mark.parametrize(
    ("permission", "actions"),
    [("view", []), ("decide", list(CHOICES)), ("delete", ["delete_selected"]), ("read", [])],
)
def test_the_list_offers_only_the_actions_that_are_allowed(mail, staff, permission, actions):
    form = staff("view", permission).get(url("changelist")).context["action_form"]
    assert ([name for name, _ in form.fields["action"].choices[1:]] if form else []) == actions


def test_a_viewer_is_offered_nothing_and_can_force_nothing(mail, staff):
    viewer = staff("view")
    assert buttons(viewer, mail) == []
    assert "Read the content" not in page_of(viewer, mail)
    assert "Delete" not in page_of(viewer, mail)
    assert url("pause") not in viewer.get(url("overview")).text
    assert viewer.get(url("decide", "send-again"), {"mails": mail.pk}).status_code == 403
    select(viewer, "delete_selected", mail, post="yes")
    assert state(mail) == "refused"


def test_not_even_a_superuser_can_add_or_edit(mail, admin_client):
    assert admin_client.get(url("changelist") + "add/").status_code == 404
    assert admin_client.post(url("change", mail.pk), {"state": "sent"}).status_code == 405
    entries = admin_client.get("/admin/django_safe_mail/").context["app_list"][0]["models"]
    (entry,) = (entry for entry in entries if entry["model"] is EmailAttempt)
    assert (entry["add_url"], entry["view_only"]) == (None, True)
