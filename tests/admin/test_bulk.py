import pytest
from django.db import connection

from django_safe_mail import actions, cancel, resend
from django_safe_mail.admin import confirming
from django_safe_mail.lifecycle import decisions
from django_safe_mail.models import EmailAttempt
from tests.support import PAT, SAM, queue, state, wait_for

from .support import confirm, decide, mailing, report, select, url, words


def test_the_report_says_what_changed_and_what_was_skipped(make, reviewer):
    mails = [make(name) for name in ("uncertain", "uncertain", "sent", "sent", "queued", "expired")]
    confirmation = select(reviewer, "dismiss", *mails)
    assert (
        "This applies to 2 emails 2 Uncertain 4 will be skipped 2 Its state is “Sent”. "
        "1 Its state is “Queued”. 1 Its state is “Expired”."
    ) in words(confirmation)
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
    assert 'name="list" value="state=uncertain&amp;p=1"' in confirmation.text
    assert confirm(reviewer, confirmation).redirect_chain == [
        (url("changelist") + "?state=uncertain", 302)
    ]


def test_select_all_covers_only_the_mail_that_was_there_to_see(make, reviewer):
    seen = [make("uncertain") for _ in range(2)]
    confirmation = select(reviewer, "mark-sent", seen[0], select_across=1)
    later = make("uncertain")
    confirm(reviewer, confirmation)
    assert list(map(state, [*seen, later])) == ["sent", "sent", "uncertain"]


def test_the_counts_cover_mail_that_is_not_listed(make, reviewer, monkeypatch):
    monkeypatch.setattr(confirming, "_MOST_LISTED", 1)
    mails = [make("uncertain"), make("uncertain"), make("dismissed")]
    page = words(select(reviewer, "resend", *mails))
    assert "This applies to 3 emails 2 Uncertain 1 Dismissed" in page
    assert "And 2 more emails." in page


@pytest.mark.parametrize("action", ["send-again", "delete_selected"])
def test_a_selection_over_the_limit_goes_in_steps_that_advance(make, reviewer, monkeypatch, action):
    monkeypatch.setattr(confirming, "MOST_AT_ONCE", 2)
    monkeypatch.setattr(decisions, "BATCH", 1)
    for _ in range(11):
        make("uncertain")
    mails = [make("refused") for _ in range(3)]
    for expected in ("done for 2 emails.", "done for 1 email."):
        confirmation = select(reviewer, action, mails[-1], select_across=1)
        assert "Only the oldest 2 that this may apply to" in words(confirmation)
        assert report(confirm(reviewer, confirmation))[0].endswith(expected)
    assert not EmailAttempt.objects.filter(state="refused", successor=None).exists()


def test_a_colleagues_decision_stops_only_its_own_mail(make, reviewer, staff):
    mails = [make("uncertain") for _ in range(3)]
    confirmation = select(reviewer, "resend", *mails)
    decide(staff("view", "decide", name="Kim"), "dismiss", mails[1])
    assert report(confirm(reviewer, confirmation)) == [
        "Resend: done for 2 emails.",
        "1 email was skipped. It has changed since you saw it, and is now “Dismissed”. "
        "Last decision: Dismissed by Kim.",
    ]
    assert [bool(mail.find_successor()) for mail in mails] == [True, False, True]


def test_mail_that_was_to_be_skipped_is_skipped(make, reviewer):
    waiting, later = make("uncertain"), make("queued")
    confirmation = select(reviewer, "dismiss", waiting, later)
    EmailAttempt.objects.filter(pk=later.pk).update(state="uncertain")
    assert "not part of what you confirmed" in report(confirm(reviewer, confirmation))[1]


def test_ticked_mail_that_has_left_the_list_is_accounted_for(make, reviewer):
    mails = [make("uncertain"), make("dismissed")]
    page = words(select(reviewer, "resend", *mails, query="?state=uncertain"))
    assert "1 will be skipped 1 It has changed or been deleted" in page


def test_resends_are_marked_in_the_list_and_on_the_confirmation(smtp, make, reviewer):
    smtp.server.will("drop")
    again = resend(make("uncertain"))
    smtp.deliver()
    assert words(reviewer.get(url("changelist"))).count("Uncertain A resend") == 1
    page = words(select(reviewer, "resend", again, make("uncertain")))
    assert "For 1 email: It is itself a resend, and an earlier email may have arrived." in page
    assert "Uncertain A resend" in page


def test_of_two_failed_mails_with_one_key_only_one_goes_again(smtp, make, reviewer):
    mails = [make("refused", key="invoice", to=[PAT]) for _ in range(2)]
    assert decide(reviewer, "send-again", *mails) == [
        "Send again: done for 1 email.",
        "1 email was skipped. Another email with its key has taken its place.",
    ]
    smtp.deliver()
    assert smtp.server.copies(PAT) == 1


def test_a_big_cancellation_has_the_same_result_as_a_small_one(smtp, make, monkeypatch):
    monkeypatch.setattr(actions, "_MOST_KEPT_WHOLE", 1)
    monkeypatch.setattr(decisions, "BATCH", 2)
    waiting, sent = mailing(5), make("sent", key="mailing", to=[SAM])
    cancelled, too_late = cancel("mailing")
    assert {(mail.pk, mail.state, mail.addresses()) for mail in cancelled} == {
        (mail.pk, "cancelled", mail.addresses()) for mail in waiting
    }
    assert (too_late, too_late[0].addresses()) == ([sent], (SAM,))
    queue("reader0@example.com", key="mailing")  # the key is free again
    smtp.deliver()
    assert len(smtp.inbox) == 1


@pytest.mark.servers
@pytest.mark.skipif(connection.vendor == "sqlite", reason="Its one lock stops every worker.")
def test_a_worker_passes_over_a_mailing_from_the_moment_that_its_cancellation_begins(
    project, monkeypatch
):
    in_batches = actions.in_batches

    def let_a_worker_run_first(*arguments):
        project.start("email_worker")
        wait_for(lambda: project.server.inbox)
        return in_batches(*arguments)

    mailing(600)
    queue(SAM, priority=-1)
    monkeypatch.setattr(actions, "in_batches", let_a_worker_run_first)
    assert len(cancel("mailing").cancelled) == 600
    assert [arrival.recipients for arrival in project.server.inbox] == [[SAM]]


def test_a_keys_progress_is_counted_by_state(make, reviewer):
    mailing(3), make("sent", key="mailing"), make("sent")
    for query in ({"key": "mailing"}, {"q": "mailing"}):
        response = reviewer.get(url("changelist"), query)
        assert (
            "4 emails have the key “mailing”: 0 Needs review 0 Being built "
            "3 Queued 0 Sending 1 Sent" in words(response)
        )
        assert 'href="?state=queued&amp;key=mailing"' in response.text
        assert response.context["cl"].result_count == 4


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
