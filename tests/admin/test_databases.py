import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from django_safe_mail.models import Content, EmailAttempt
from tests.support import PAT, events, state

from .support import confirm, decide, listed, page_of, select, tokens, url, words

pytestmark = pytest.mark.django_db(databases=["default", "other"])


class Replica:
    def db_for_read(self, model, **hints):
        return "other" if model._meta.app_label == "django_safe_mail" else None

    def db_for_write(self, model, **hints):
        return "default"


def test_the_list_shows_one_database_and_points_to_doubt_in_another(make, reviewer):
    here, there = make(to=[PAT]), make("uncertain", to=[PAT], using="other")
    page = words(reviewer.get(url("changelist")))
    assert "By database default other" in page
    assert "Email in another database needs review." in page
    assert listed(reviewer, q=PAT) == [here]
    assert listed(reviewer, q=PAT, database="other") == [there]
    response = reviewer.get(url("changelist"), {"database": "other"})
    assert "1 Needs review" in words(response)
    assert 'href="?state=uncertain&amp;database=other"' in response.text


def test_mail_is_read_decided_and_deleted_where_it_lives(smtp, make, reviewer):
    mail = make("uncertain", to=[PAT], body="Plain words", using="other")
    assert "Plain words" in words(reviewer.get(url("content", mail.pk)))
    assert mail.subject in words(select(reviewer, "resend", mail, query="?database=other"))
    decide(reviewer, "resend", mail)
    smtp.deliver()
    assert (state(mail), smtp.server.copies(PAT)) == ("dismissed", 1)
    assert [event.kind for event in events(mail)][-2:] == ["read", "resent"]
    assert "See the resend" in page_of(reviewer, mail)
    confirm(reviewer, select(reviewer, "delete_selected", mail, query="?database=other"))
    assert EmailAttempt.objects.using("other").get().state == "sent"
    assert not EmailAttempt.objects.exists()


def test_deleting_follows_the_mail_and_not_the_router(make, reviewer, override):
    mail = make("sent", using="other")
    override(DATABASE_ROUTERS=[Replica()])
    reviewer.post(url("delete", mail.pk), {"mails": tokens(mail)})
    assert [model.objects.using("other").count() for model in (EmailAttempt, Content)] == [0, 0]


def test_no_page_asks_a_replica(make, reviewer, override):
    mail = make("uncertain", to=[PAT])
    override(DATABASE_ROUTERS=[Replica()])
    with CaptureQueriesContext(connections["other"]) as on_replica:
        assert listed(reviewer, q=PAT) == [mail]
        assert "1 Needs review" in words(reviewer.get(url("overview")))
        assert "Hello." in words(reviewer.get(url("content", mail.pk)))
        assert decide(reviewer, "resend", mail) == ["Resend: done for 1 email."]
        assert reviewer.post(url("delete", mail.pk), {"mails": tokens(mail)}).status_code == 302
    assert list(on_replica) == []
