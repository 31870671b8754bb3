import pytest

from django_safe_mail import resend
from django_safe_mail.models import Content, EmailAttempt, Event, SearchTerm
from django_safe_mail.models.attempt import SETTLED_STATES, UNSETTLED_STATES
from tests.support import PAT, queue, state

from .support import page_of, select, url, words

YES = {"post": "yes"}


@pytest.mark.parametrize("unsettled", UNSETTLED_STATES)
def test_unsettled_mail_cannot_be_deleted(make, reviewer, unsettled):
    mail = make(unsettled)
    assert "Delete" not in page_of(reviewer, mail)
    assert reviewer.post(url("delete", mail.pk), YES).status_code == 403
    assert state(mail) == unsettled


@pytest.mark.parametrize("settled", SETTLED_STATES)
def test_settled_mail_goes_with_all_that_is_held_about_it(make, reviewer, settled):
    mail = make(settled)
    assert "Delete" in page_of(reviewer, mail)
    assert reviewer.post(url("delete", mail.pk), YES).url == url("changelist")
    assert [model.objects.count() for model in (EmailAttempt, Content, Event, SearchTerm)] == [
        0
    ] * 4


def test_one_unsettled_mail_stops_a_bulk_deletion(make, reviewer):
    sent, uncertain = make("sent"), make("uncertain")
    assert "not settled yet" in words(select(reviewer, "delete_selected", sent, uncertain))
    assert select(reviewer, "delete_selected", sent, uncertain, **YES).status_code == 403
    assert EmailAttempt.objects.count() == 2
    select(reviewer, "delete_selected", sent, **YES)
    assert list(EmailAttempt.objects.all()) == [uncertain]


def test_deleting_frees_no_key(make, reviewer):
    reviewer.post(url("delete", make("sent", to=[PAT], key="invoice-1").pk), YES)
    queue(PAT, key="invoice-1")
    assert not EmailAttempt.objects.exists()


def test_deleting_the_original_leaves_its_resend_to_go(smtp, make, reviewer):
    resend(original := make("uncertain", to=[PAT]))
    reviewer.post(url("delete", original.pk), YES)
    smtp.deliver()
    assert (EmailAttempt.objects.count(), smtp.server.copies(PAT)) == (1, 1)
