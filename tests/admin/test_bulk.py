import pytest

from django_safe_mail.admin import deciding
from django_safe_mail.models import EmailAttempt
from tests.support import state

from .support import decide, report, select, url, words


def confirm(client, confirmation):
    """Submit the confirmation's form as a browser would."""
    context = confirmation.context
    form = {"mails": context["ids"], "list_query": context["list_query"]}
    return client.post(url("decide", context["name"]), form, follow=True)


def test_the_report_says_what_changed_and_what_was_skipped(make, reviewer):
    mails = [make(name) for name in ("uncertain", "uncertain", "sent", "sent", "queued", "expired")]
    confirmation = select(reviewer, "dismiss", *mails)
    assert words(confirmation).count("Will be skipped.") == 4
    assert state(mails[0]) == "uncertain"
    mails.pop().delete()
    assert report(confirm(reviewer, confirmation)) == [
        "Dismiss: done for 2 emails.",
        "2 emails were skipped. For each: Its state is “Sent”.",
        "1 email was skipped. Its state is “Queued”.",
        "1 email was skipped. It no longer exists.",
    ]
    assert list(map(state, mails)) == ["dismissed", "dismissed", "sent", "sent", "queued"]


def test_it_leads_back_to_the_list_that_it_came_from(make, reviewer):
    confirmation = select(reviewer, "dismiss", make("uncertain"), query="?state=uncertain&p=1")
    assert 'name="list_query" value="state=uncertain&amp;p=1"' in confirmation.text
    assert confirm(reviewer, confirmation).redirect_chain == [
        (url("changelist") + "?state=uncertain", 302)
    ]


def test_select_all_covers_only_the_mail_that_was_there_to_see(make, reviewer):
    seen = [make("uncertain") for _ in range(2)]
    confirmation = select(reviewer, "mark-sent", seen[0], select_across=1)
    later = make("uncertain")
    confirm(reviewer, confirmation)
    assert list(map(state, [*seen, later])) == ["sent", "sent", "uncertain"]


def test_a_selection_over_the_limit_is_cut_and_says_so(make, reviewer, monkeypatch):
    monkeypatch.setattr(deciding, "MOST_AT_ONCE", 2)
    monkeypatch.setattr(deciding, "_MOST_LISTED", 1)
    mails = [make() for _ in range(3)]
    page = words(select(reviewer, "cancel", *mails))
    assert "And 1 more email. Only the first 2 of your selection are included." in page
    assert decide(reviewer, "cancel", *mails) == ["Cancel sending: done for 2 emails."]


def test_resends_are_made_in_the_order_of_their_originals(make, reviewer):
    mails = [make("refused") for _ in range(4)]
    decide(reviewer, "send-again", *reversed(mails))
    assert [
        mail.resend_of for mail in EmailAttempt.objects.queued().order_by("created_at")
    ] == mails


@pytest.mark.parametrize(
    ("still_valid", "reason"),
    [
        (lambda mail: False, "The application says that it is no longer valid."),
        (lambda mail: 1 / 0, "An error occurred, which the log describes."),
    ],
    ids=["says no", "raises"],
)
def test_the_applications_veto_stops_only_its_own_mail(
    make, reviewer, configure, still_valid, reason
):
    configure(PURPOSES={"reminder": {"still_valid": still_valid}})
    vetoed, other = make("uncertain", purpose="reminder"), make("uncertain")
    assert decide(reviewer, "resend", vetoed, other) == [
        "Resend: done for 1 email.",
        f"1 email was skipped. {reason}",
    ]
    assert (state(vetoed), state(other)) == ("uncertain", "dismissed")
