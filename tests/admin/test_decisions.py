from datetime import timedelta
from email.mime.multipart import MIMEMultipart

import pytest
from django.core.mail import EmailMessage
from django.test import Client
from django.utils import timezone

from django_safe_mail import resend
from django_safe_mail.actions import set_paused
from django_safe_mail.admin.choices import CHOICES
from django_safe_mail.lifecycle.history import History
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider
from django_safe_mail.transports.types import Fate
from tests.support import PAT, SAM, at_once, events, fresh, queue, state

from .support import (
    button,
    buttons,
    confirm,
    decide,
    hear,
    page_of,
    press,
    report,
    select,
    tokens,
    url,
    words,
)

# The state that each starts from, the state that it leaves, and its event.
DECISIONS = {
    "mark-sent": ("uncertain", "sent", "marked_sent"),
    "resend": ("uncertain", "dismissed", "resent"),
    "dismiss": ("uncertain", "dismissed", "dismissed"),
    "send-now": ("queued", "queued", "hurried"),
    "move": ("queued", "queued", "moved"),
    "cancel": ("queued", "cancelled", "cancelled"),
    "send-again": ("refused", "refused", "resent"),
    "ask": ("uncertain", "uncertain", "asked"),
}


@pytest.fixture
def mail_for(make, outbox_to, configure):
    configure(TRANSPORTS={"backup": {}})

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
    confirmation = press(reviewer, name, mail)
    assert str(choice.risk) in words(confirmation)
    assert (state(mail), events(mail, kind)) == (before, [])

    for _click in range(2):
        response = confirm(reviewer, confirmation, note="Pat rang", transport="backup")
        assert report(response) == [f"{choice.label}: done for 1 email."]
    assert decide(reviewer, name, mail, transport="backup")[0].startswith("1 email was skipped.")
    (event,) = events(mail, kind)
    assert (state(mail), event.actor, event.detail["note"]) == (after, "reviewer", "Pat rang")
    assert "Pat rang" in page_of(reviewer, mail).partition("by reviewer")[2]


@pytest.mark.parametrize("name", CHOICES)
def test_no_decision_touches_mail_that_is_being_sent(make, reviewer, name):
    mail = make("claimed")
    assert decide(reviewer, name, mail, transport="default") == [
        "1 email was skipped. Its state is “Sending”."
    ]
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
    response = reviewer.post(url("decide", "dismiss"), {"mails": tokens(mail)})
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


def test_sending_again_reaches_those_who_bounced(smtp, make, reviewer):
    mail = hear(make("sent", to=[PAT, SAM]), SAM, Fate.BOUNCED)
    confirm(reviewer, press(reviewer, "send-again", mail))
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[SAM]]


def test_sending_a_refused_resend_again_warns_of_the_first(smtp, make, reviewer):
    smtp.server.will("refuse")
    again = resend(make("uncertain"))
    smtp.deliver()
    page = page_of(reviewer, again)
    assert "It repeats an earlier email, which may have arrived." in page
    assert "certainly" not in page
    assert "an earlier email may have arrived" in words(press(reviewer, "send-again", again))


def test_a_button_from_before_a_colleagues_decision_leads_to_no_form(make, reviewer, staff):
    link = button(reviewer, "resend", mail := make("uncertain"))
    decide(staff("view", "decide", name="Kim"), "dismiss", mail)
    response = reviewer.get(link)
    assert "Last decision: Dismissed by Kim." in words(response)
    assert "sm-form" not in response.text
    assert "It has been dismissed by Kim." in words(press(reviewer, "resend", mail))


def test_only_a_change_that_matters_stops_a_decision(outbox_to, make, reviewer):
    outbox = outbox_to(FakeProvider())
    looked_up, heard_of = (make("uncertain", to=[PAT, SAM]) for _ in range(2))
    confirmation = select(reviewer, "resend", looked_up, heard_of)
    outbox.reconcile()
    hear(heard_of, PAT, Fate.DELIVERED)
    assert events(looked_up, "looked_up")
    confirm(reviewer, confirmation)
    assert (state(looked_up), state(heard_of)) == ("dismissed", "uncertain")


def test_signing_in_again_leads_back_to_the_confirmation(make, reviewer):
    confirmation = select(reviewer, "dismiss", make("uncertain"), make("uncertain"))
    login = confirm(Client(), confirmation)
    assert "This applies to 2 emails" in words(reviewer.get(login.context["next"]))


def test_a_persons_word_is_shown_as_theirs(make, reviewer):
    decide(reviewer, "mark-sent", mail := make("uncertain", to=[PAT]))
    page = page_of(reviewer, mail)
    assert f"{PAT} Marked as sent by reviewer" in page
    assert "Accepted —" in page
    assert "Accepted by the server" not in page
    assert f"{PAT} Marked as sent" in words(reviewer.get(url("changelist")))


def test_send_now_says_when_it_is_the_last_try_and_is_not_offered_in_a_pause(
    smtp, reviewer, configure
):
    configure(RETRY_DELAYS=[600])
    smtp.server.will("defer")
    mail = queue()
    smtp.deliver()
    assert "will be tried for the last time at" in page_of(reviewer, mail)
    assert "This is its last try." in words(press(reviewer, "send-now", mail))
    set_paused("default", True, by="Kim")
    assert buttons(reviewer, mail) == ["cancel"]


def test_moved_mail_goes_at_once_by_its_new_transport(outbox_to, reviewer, configure):
    configure(TRANSPORTS={"backup": {}})
    outbox = outbox_to(FakeProvider())
    outbox.server.will("defer")
    mail = queue()
    outbox.deliver()
    EmailAttempt.objects.update(needs_own_transport=True)
    confirm(reviewer, press(reviewer, "move", mail), transport="backup")
    outbox.deliver()
    assert (state(mail), mail.transport, mail.needs_own_transport) == ("sent", "backup", False)
    before, after = page_of(reviewer, mail).split("From “default” to “backup”.")
    assert ("via “default”" in before, "via “backup”" in after) == (True, True)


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


def test_a_form_that_does_not_say_what_was_seen_is_confirmed_again(make, reviewer, staff):
    mail = make("uncertain")
    decide(staff("view", "decide", name="Kim"), "dismiss", mail)
    again = reviewer.post(url("decide", "resend"), {"mails": mail.pk})
    assert "It has been dismissed by Kim." in words(again)
    assert EmailAttempt.objects.count() == 1
    assert report(confirm(reviewer, again)) == ["Resend: done for 1 email."]


class Signed(EmailMessage):
    def message(self, **kwargs):
        return MIMEMultipart("signed", _subparts=[super().message()])


@pytest.mark.parametrize(
    ("kind", "target", "warning", "moves"),
    [
        ("template", "smtp", "“smtp” would leave out its provider’s template", False),
        ("template", "api", "only if “api” is the same provider", True),
        ("signed", "api", "“api” would not keep it signed", False),
        ("signed", "smtp", "", True),
        ("partly sent", "api", "“api” cannot send it to only the remaining", False),
    ],
)
def test_mail_is_not_moved_to_a_transport_that_would_spoil_it(
    make, reviewer, configure, kind, target, warning, moves
):
    smtp = {"OPTIONS": {"host": "127.0.0.1"}, "LIVE_IN_TESTS": True}
    configure(TRANSPORTS={"smtp": smtp, "api": {}})
    message = (Signed if kind == "signed" else EmailMessage)("Hi", "Hello.", to=[PAT])
    if kind == "template":
        message.template_id = "welcome"
    mail = make(message=message)
    if kind == "partly sent":
        EmailAttempt.objects.update(accepted_at=timezone.now())
    confirmation = press(reviewer, "move", fresh(mail))
    assert warning in words(confirmation)
    (result,) = report(confirm(reviewer, confirmation, transport=target))
    assert fresh(mail).transport == (target if moves else "default")
    assert ("done for 1" if moves else warning) in result


def test_a_confirmation_names_only_those_who_will_get_the_resend(smtp, reviewer):
    smtp.server.will("refuse", to=SAM)
    mail = queue(PAT, SAM)
    smtp.deliver()
    shown = words(press(reviewer, "send-again", mail))
    assert (SAM in shown, PAT in shown) == (True, False)


def test_a_first_click_that_commits_during_the_seconds_checks_is_reported_as_done(
    make, reviewer, monkeypatch
):
    confirmation = press(reviewer, "send-again", make("refused", key="invoice"))
    key_is_taken = History.key_is_taken

    def after_the_first_click(history, mail):
        monkeypatch.setattr(History, "key_is_taken", key_is_taken)
        confirm(reviewer, confirmation)
        return key_is_taken(history, mail)

    monkeypatch.setattr(History, "key_is_taken", after_the_first_click)
    assert report(confirm(reviewer, confirmation)) == ["Send again: done for 1 email."]
    assert EmailAttempt.objects.count() == 2
