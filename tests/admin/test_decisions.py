from datetime import timedelta

import pytest
from django.utils import timezone

from django_safe_mail.admin.choices import CHOICES
from django_safe_mail.testing import FakeProvider
from tests.support import PAT, SAM, at_once, events, fresh, queue, state

from .support import buttons, decide, page_of, url, words

# The state that each starts from, the state that it leaves, and its event.
DECISIONS = {
    "mark-sent": ("uncertain", "sent", "marked_sent"),
    "resend": ("uncertain", "dismissed", "resent"),
    "dismiss": ("uncertain", "dismissed", "dismissed"),
    "send-now": ("queued", "queued", "hurried"),
    "cancel": ("queued", "cancelled", "cancelled"),
    "send-again": ("refused", "refused", "resent"),
    "ask": ("uncertain", "uncertain", "asked"),
}


@pytest.fixture
def mail_for(make, outbox_to):
    def make_mail(name):
        before = DECISIONS[name][0]
        if before == "queued":
            return make(send_at=timezone.now() + timedelta(days=1))
        if name != "ask":
            return make(before)
        outbox, mail = outbox_to(FakeProvider()), make(before)
        outbox.reconcile()  # which finds nothing, and plans the next look-up for later
        return mail

    return make_mail


@pytest.mark.parametrize("name", CHOICES)
def test_a_decision_is_confirmed_recorded_and_made_once(mail_for, reviewer, name):
    mail, choice, (before, after, kind) = mail_for(name), CHOICES[name], DECISIONS[name]
    assert name in buttons(reviewer, mail)
    assert str(choice.risk) in words(reviewer.get(url("decide", name), {"mails": mail.pk}))
    assert (state(mail), events(mail, kind)) == (before, [])

    assert decide(reviewer, name, mail, note="Pat rang") == [f"{choice.label}: done for 1 email."]
    (second_click,) = decide(reviewer, name, mail)
    assert second_click.startswith("1 email was skipped.")
    (event,) = events(mail, kind)
    assert (state(mail), event.actor, event.detail["note"]) == (after, "reviewer", "Pat rang")
    assert "Pat rang" in page_of(reviewer, mail).partition("by reviewer")[2]


@pytest.mark.parametrize("name", CHOICES)
def test_no_decision_touches_mail_that_is_being_sent(make, reviewer, name):
    mail = make("claimed")
    assert decide(reviewer, name, mail) == ["1 email was skipped. Its state is “Sending”."]
    assert [event.kind for event in events(mail)] == ["claimed"]


@pytest.mark.parametrize(
    ("name", "before", "reason"),
    [
        ("send-again", "uncertain", "It may have gone out. Use “Resend”."),
        ("resend", "refused", "It is not in doubt. Use “Send again”."),
    ],
)
def test_a_decision_is_refused_where_its_warning_would_be_untrue(
    make, reviewer, name, before, reason
):
    assert decide(reviewer, name, make(before)) == [f"1 email was skipped. {reason}"]


def test_a_decision_leads_back_to_the_mail(make, reviewer):
    mail = make("uncertain")
    response = reviewer.post(url("decide", "dismiss"), {"mails": mail.pk})
    assert response.url == url("change", mail.pk)


def test_asking_the_provider_settles_the_doubt(outbox_to, reviewer):
    outbox = outbox_to(FakeProvider(replays=False))
    outbox.server.will("accept_then_close")
    mail = queue()
    outbox.deliver()
    arrival = outbox.inbox.pop()  # the provider's log lags behind
    outbox.reconcile()
    assert "Not found, which does not prove" in page_of(reviewer, mail)
    outbox.inbox.append(arrival)
    decide(reviewer, "ask", mail)
    outbox.reconcile()
    assert (state(mail), outbox.server.copies(PAT)) == ("sent", 1)


def test_a_plain_mail_server_cannot_be_asked(smtp, make, reviewer):
    mail = make("uncertain")
    smtp.reconcile()
    assert decide(reviewer, "ask", mail) == [
        "1 email was skipped. Its provider offers no way to ask."
    ]


def test_sending_again_reaches_only_those_who_were_refused(smtp, reviewer):
    smtp.server.will("refuse", to=SAM)
    mail = queue(PAT, SAM)
    smtp.deliver()
    decide(reviewer, "send-again", mail)
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[PAT], [SAM]]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("names", [("resend", "resend"), ("resend", "mark-sent")])
def test_of_two_reviewers_at_once_only_one_decides(smtp, make, staff, names):
    mail = make("uncertain")
    clients = [staff("view", "decide", name=name) for name in ("first", "second")]
    reports = at_once(2, lambda number: decide(clients[number], names[number], mail)[0])
    assert sorted("skipped" in report for report in reports) == [False, True]
    assert len([event for event in events(mail) if event.actor]) == 1
    smtp.deliver()
    assert len(smtp.inbox) == (1 if fresh(mail).state == "dismissed" else 0)
