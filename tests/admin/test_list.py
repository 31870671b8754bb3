from datetime import timedelta

import pytest
from django.utils import timezone

from django_safe_mail.admin import model_admin
from django_safe_mail.models import EmailAttempt, State
from django_safe_mail.transports.types import Fate
from tests.support import PAT, SAM

from .support import hear, listed, url, words


def test_a_row_says_what_to_whom_and_how_it_ended(make, reviewer):
    hear(make("sent", subject="Invoice", to=[PAT, SAM]), SAM, Fate.BOUNCED)
    make("refused", subject="", to=[SAM])
    make("rendering")
    page = words(reviewer.get(url("changelist")))
    assert f"Invoice {PAT} +1 Sent, some failed" in page
    assert f"(no subject) {SAM} Refused" in page
    assert "(not built) — Being built" in page


def test_every_state_is_counted_whatever_the_filter(make, reviewer):
    for state in [*State, "uncertain", "sent", "sent"]:
        make(state)
    assert (
        "2 Needs review 1 Being built 1 Queued 1 Sending 3 Sent "
        "1 Refused 1 Expired 1 Cancelled 1 Dismissed"
    ) in words(reviewer.get(url("changelist"), {"state": "sent"}))


def test_counting_stops_at_a_limit_and_says_so(make, reviewer, monkeypatch):
    monkeypatch.setattr(model_admin, "MOST_COUNTED", 2)
    for _ in range(3):
        make()
    page = words(reviewer.get(url("changelist")))
    assert "2+ Queued" in page
    assert "The list stops at 2 emails" in page


def test_the_newest_comes_first_except_in_review(make, reviewer):
    old, sent, new = make("uncertain"), make("sent"), make("uncertain")
    assert listed(reviewer) == [new, sent, old]
    assert listed(reviewer, state="uncertain") == [old, new]


@pytest.mark.parametrize(
    "query",
    [{"state": "refused"}, {"purpose": "invoice"}, {"transport": "bulk"}, {"failed": "yes"}],
)
def test_a_filter_is_offered_and_narrows_the_list(make, reviewer, configure, query):
    configure(PURPOSES={"invoice": {}}, TRANSPORTS={"bulk": {}})
    make("sent")
    wanted = make("refused", purpose="invoice", transport="bulk")
    ((name, value),) = query.items()
    assert f'href="?{name}={value}"' in reviewer.get(url("changelist")).text
    assert listed(reviewer, **query) == [wanted]


def test_a_filter_with_nothing_to_choose_is_left_out(reviewer):
    page = words(reviewer.get(url("changelist")))
    assert [
        name for name in ("state", "purpose", "transport", "database") if f"By {name}" in page
    ] == ["state"]


@pytest.mark.parametrize(
    ("period", "ages"),
    [("today", [0]), ("yesterday", [1]), ("week", [0, 1, 6]), ("month", [0, 1, 6, 7, 29])],
)
def test_days_begin_at_local_midnight(make, reviewer, period, ages):
    midnight = timezone.localtime().replace(hour=0, minute=0, second=0, microsecond=0)
    mails = {age: make() for age in (0, 1, 6, 7, 29, 30)}
    for age, mail in mails.items():
        EmailAttempt.objects.filter(pk=mail.pk).update(created_at=midnight - timedelta(age))
    assert listed(reviewer, created=period) == [mails[age] for age in ages]


def test_the_pages_work_without_time_zone_support(make, reviewer, override):
    override(USE_TZ=False)
    mail = make("sent", subject="Invoice")
    assert listed(reviewer, created="week") == [mail]
    assert "It was sent" in words(reviewer.get(url("change", mail.pk)))
    assert "Outcomes" in words(reviewer.get(url("overview")))


def test_the_key_filter_tells_keys_apart_by_case_and_accent(make, reviewer):
    mail, _other = make(key="juni-u"), make(key="Juni-Ü")
    assert listed(reviewer, key="juni-u") == [mail]
    assert reviewer.get(url("changelist"), {"key": "juni-u"}).context["counted"] == 1
