import re

import pytest
from django.contrib.auth.models import Group, User

from django_safe_mail.admin import related
from tests.support import PAT

from .support import url, words

pytestmark = pytest.mark.urls("tests.admin.sites")

EMAILS = "/desk/django_safe_mail/emailattempt/"


@pytest.fixture
def group(db):
    return Group.objects.create(name="Choir")


def page(client, instance, site="desk"):
    return client.get(f"/{site}/auth/{instance._meta.model_name}/{instance.pk}/change/")


def test_an_object_shows_its_own_latest_mail(make, group, admin_client, monkeypatch):
    monkeypatch.setattr(related, "_MOST_SHOWN", 2)
    assert "Emails: None yet." in words(page(admin_client, group))
    make(subject="Oldest", about=group)
    mail = make("uncertain", subject="<b>Older</b>", to=[PAT], about=group)
    make(subject="Newest", about=group)
    make(subject="Unrelated", about=Group.objects.create())
    response = page(admin_client, group)
    shown = words(response)
    assert shown.index("Newest") < shown.index(f"<b>Older</b> {PAT} Uncertain")
    assert (shown.count("Newest"), "Oldest" in shown, "Unrelated" in shown) == (1, False, False)
    assert f'href="{EMAILS}{mail.pk}/change/"' in response.text
    assert "django_safe_mail/admin.css" in response.text
    everything = words(admin_client.get(re.search(r'href="([^"]*)">See all', response.text)[1]))
    assert ("Oldest" in everything, "Unrelated" in everything) == (True, False)


def test_it_joins_fieldsets_and_hides_sensitive_subjects(make, admin_client, configure):
    configure(PURPOSES={"login": {"sensitive": True}})
    make(about=(user := User.objects.create(username="pat")), purpose="login")
    assert "Emails: (subject hidden)" in words(page(admin_client, user))


def test_it_needs_the_permission_to_view_mail(make, group, staff):
    make(subject="Rehearsal", about=group)
    assert "Rehearsal" not in words(page(staff("change_group"), group))
    assert "Rehearsal" in words(page(staff("view_group", "view", name="viewer"), group))


def test_objects_can_still_be_added_and_saved(group, admin_client):
    assert "Emails:" not in words(admin_client.get("/desk/auth/group/add/"))
    admin_client.post(f"/desk/auth/group/{group.pk}/change/", {"name": "Band"})
    assert Group.objects.get().name == "Band"


def test_a_site_without_the_email_pages_shows_no_links(make, group, admin_client):
    mail = make(subject="Rehearsal", about=group)
    response = page(admin_client, group, site="plain")
    assert "Rehearsal" in words(response)
    assert str(mail.pk) not in response.text


def test_a_reviewer_stays_on_the_projects_own_site(make, group, admin_client):
    mail = make("uncertain", about=group)
    for response in [
        *(admin_client.get(EMAILS + path) for path in ("", "overview/", f"{mail.pk}/change/")),
        admin_client.post(EMAILS, {"action": "resend", "_selected_action": mail.pk}),
    ]:
        assert EMAILS in response.text
        assert url("changelist") not in response.text
