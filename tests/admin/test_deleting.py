import pytest
from django.contrib.admin.models import LogEntry

from django_safe_mail import resend
from django_safe_mail.models import Content, EmailAttempt, Event, SearchTerm
from django_safe_mail.models.attempt import SETTLED_STATES, UNSETTLED_STATES
from tests.support import PAT, at_once, queue, state

from .support import confirm, delete, page_of, report, select, tokens, url, words


@pytest.mark.parametrize("unsettled", UNSETTLED_STATES)
def test_unsettled_mail_cannot_be_deleted(make, reviewer, unsettled):
    mail = make(unsettled)
    assert "Delete" not in page_of(reviewer, mail)
    assert "It is not settled yet." in words(reviewer.get(url("delete", mail.pk)))
    reviewer.post(url("delete", mail.pk), {"mails": tokens(mail)})
    assert state(mail) == unsettled


@pytest.mark.parametrize("settled", SETTLED_STATES)
def test_settled_mail_goes_with_all_that_is_held_about_it(make, reviewer, settled):
    mail = make(settled)
    assert "Delete" in page_of(reviewer, mail)
    assert delete(reviewer, mail).redirect_chain == [(url("changelist"), 302)]
    assert [model.objects.count() for model in (EmailAttempt, Content, Event, SearchTerm)] == [
        0
    ] * 4


def test_a_bulk_deletion_names_the_mail_and_passes_over_what_is_unsettled(make, reviewer):
    sent, uncertain = make("sent", subject="Your invoice"), make("uncertain")
    confirmation = select(reviewer, "delete_selected", sent, uncertain)
    assert "Your invoice" in words(confirmation)
    for _click in range(2):
        assert report(confirm(reviewer, confirmation)) == [
            "Delete: done for 1 email.",
            "1 email was skipped. It is not settled yet.",
        ]
    assert list(EmailAttempt.objects.all()) == [uncertain]


def test_deleting_frees_no_key(make, reviewer):
    delete(reviewer, make("sent", to=[PAT], key="invoice-1"))
    queue(PAT, key="invoice-1")
    assert not EmailAttempt.objects.exists()


def test_deleting_the_original_leaves_its_resend_to_go(smtp, make, reviewer):
    resend(original := make("uncertain", to=[PAT]))
    delete(reviewer, original)
    smtp.deliver()
    assert (EmailAttempt.objects.count(), smtp.server.copies(PAT)) == (1, 1)
    page = page_of(reviewer, EmailAttempt.objects.get())
    assert "A resend" in page
    assert "It repeats an earlier email, which may have arrived." in page


def test_resends_are_deleted_with_their_originals(smtp, make, reviewer, monkeypatch):
    monkeypatch.setattr("django_safe_mail.lifecycle.decisions.BATCH", 1)
    second = resend(first := make("uncertain"))
    smtp.deliver()
    confirmation = select(reviewer, "delete_selected", first, second)
    assert report(confirm(reviewer, confirmation)) == ["Delete: done for 2 emails."]
    assert not EmailAttempt.objects.exists()


@pytest.mark.servers
@pytest.mark.django_db(transaction=True)
def test_two_deletions_at_once_delete_and_log_each_mail_once(make, staff):
    mails = [make("dismissed") for _ in range(20)]
    clients = [staff("view", "delete", name=name) for name in ("first", "second")]
    pages = [select(client, "delete_selected", *mails) for client in clients]
    reports = at_once(2, lambda number: report(confirm(clients[number], pages[number])))
    assert reports == [["Delete: done for 20 emails."]] * 2
    assert LogEntry.objects.count() == 20
