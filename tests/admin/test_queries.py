import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_safe_mail.lifecycle import store
from django_safe_mail.models import EventKind, State
from tests.support import PAT

from .support import select, url

pytestmark = pytest.mark.urls("tests.admin.sites")


def queries(visit):
    with CaptureQueriesContext(connection) as captured:
        assert visit().status_code == 200
    return len(captured)


def test_no_page_needs_more_queries_for_more_mail(make, admin_client):
    group, get = Group.objects.create(), admin_client.get
    mail, settled = make("uncertain", to=[PAT], about=group), [make("sent")]
    review = "?state=uncertain"
    pages = {
        "list": lambda: get(url("changelist")),
        "review": lambda: get(url("changelist") + review),
        "exact search": lambda: get(url("changelist"), {"q": PAT}),
        "partial search": lambda: get(url("changelist"), {"q": "mail"}),
        "overview": lambda: get(url("overview")),
        "mail": lambda: get(url("change", mail.pk)),
        "content": lambda: get(url("content", mail.pk)),
        "confirmation": lambda: select(admin_client, "resend", mail, query=review, select_across=1),
        "deletion": lambda: select(admin_client, "delete_selected", *settled),
        "related": lambda: get(f"/desk/auth/group/{group.pk}/change/"),
    }
    pages["related"]()  # fills Django's cache of content types
    few = {name: queries(visit) for name, visit in pages.items()}
    for state in State:
        make(state, to=[PAT], about=group)
        settled.append(make("sent"))
        store.note(mail, EventKind.READ, "auditor")
    assert {name: queries(visit) for name, visit in pages.items()} == few
    assert max(few.values()) <= 32, few
