"""The sentence at the top of a mail's page."""

from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from django_safe_mail import block_address, resend, unblock_address
from django_safe_mail.lifecycle import decisions
from django_safe_mail.models import EmailAttempt, State
from django_safe_mail.transports.types import Answer, Fate, Outcome, Verdict
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, queue

from .support import buttons, decide, end_try, hear, listed, page_of, url, words

PAGES = {
    "rendering": ("not been built yet, so nobody has it; it will go as soon as", ["cancel"]),
    "queued": ("not been sent yet; it will go as soon as a worker is free.", ["cancel"]),
    "claimed": ("to the mail server right now; the result should be in by", []),
    "uncertain": (
        "may not have gone out; it waits for someone",
        ["mark-sent", "resend", "dismiss"],
    ),
    "sent": ("no word of whether it reached the inbox; nothing more will be sent.", []),
    "refused": ("It was refused, and certainly reached nobody; nothing more", ["send-again"]),
    "expired": ("It waited too long, and certainly reached nobody; nothing more", ["send-again"]),
    "cancelled": ("It was cancelled, and certainly reached nobody; nothing more", []),
    "dismissed": ("closed without knowing whether it went out; nothing more", ["resend"]),
}


@pytest.mark.parametrize("state", State.values)
def test_each_state_has_its_sentence_and_buttons(make, reviewer, state):
    mail, (sentence, offered) = make(state), PAGES[state]
    assert sentence in page_of(reviewer, mail)
    assert buttons(reviewer, mail) == offered


def sent_to_pat_only(make, verdict):
    outcome = Outcome(Verdict.ACCEPTED, "reply", answers={SAM: Answer(verdict, "Not for Sam")})
    return end_try(make("claimed", to=[PAT, SAM]), outcome)


@pytest.mark.parametrize(
    ("verdict", "sentence"),
    [
        (Verdict.PERMANENT, "The mail server took it for only 1 of 2 recipients; nothing more"),
        (Verdict.TEMPORARY, "It has gone to 1 of 2 recipients so far; it will be tried at"),
        (Verdict.UNKNOWN, "It went to 1 of 2 recipients, and may have gone to more; it waits"),
    ],
)
def test_a_partly_sent_mail_counts_its_recipients(make, reviewer, verdict, sentence):
    assert sentence in page_of(reviewer, sent_to_pat_only(make, verdict))


def test_doubt_that_outlives_a_dismissal_is_not_passed_off_as_certain(make, reviewer):
    mail = decisions.dismiss(sent_to_pat_only(make, Verdict.UNKNOWN))
    assert mail.state == "sent"
    assert "may have gone to more; nothing more" in page_of(reviewer, mail)
    assert buttons(reviewer, mail) == ["resend"]
    make("sent")
    assert listed(reviewer, doubt="yes") == [mail]
    assert "Sent, some in doubt" in words(reviewer.get(url("changelist")))


@pytest.mark.parametrize(
    ("fates", "sentence"),
    [
        ([Fate.DELIVERED, Fate.DELIVERED], "It was delivered"),
        ([Fate.DELIVERED, Fate.ACCEPTED], "no word of whether it reached the inbox"),
        ([Fate.DELIVERED, Fate.BOUNCED], "it bounced for some recipients"),
        ([Fate.BOUNCED, Fate.BOUNCED], "it bounced and did not arrive"),
    ],
)
def test_the_providers_news_is_told(make, reviewer, fates, sentence):
    mail = make("sent", to=[PAT, SAM])
    for address, fate in zip([PAT, SAM], fates, strict=True):
        hear(mail, address, fate)
    assert sentence in page_of(reviewer, mail)


def test_waiting_mail_says_that_its_transport_is_paused(make, reviewer):
    transport_state.set_fields("default", paused=True)
    assert "once its transport is resumed, unless it expires at" in page_of(reviewer, make())


def test_held_mail_says_what_holds_it_and_why(smtp, reviewer):
    smtp.server.always("refuse_account")
    mails = [queue() for _ in range(5)]
    smtp.deliver()
    reply = transport_state.read("default").hold_on(mails[-1].sender).reply
    page = page_of(reviewer, mails[-1])
    assert "it is on hold, and will go by itself once the mail server works again" in page
    assert f"may be a fault of the account or the sender. {reply}" in page


def test_mail_that_was_left_out_says_why_and_can_go_once_that_ends(smtp, reviewer):
    block_address(PAT, reason="Asked by phone")
    mail = queue(PAT)
    smtp.deliver()
    page = page_of(reviewer, mail)
    assert "Every recipient was left out" in page
    assert "Asked by phone" in page
    unblock_address(PAT)
    decide(reviewer, "send-again", mail)
    smtp.deliver()
    assert smtp.server.copies(PAT) == 1


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL can tell.")
def test_mail_from_another_database_says_so_and_cannot_be_resent(make, reviewer):
    waiting, in_doubt = make(), make("uncertain")
    EmailAttempt.objects.update(origin="1:2:3")
    assert "It was queued in another database" in page_of(reviewer, waiting)
    assert buttons(reviewer, in_doubt) == ["mark-sent", "dismiss"]
    assert "2 emails were queued in another database" in words(reviewer.get(url("overview")))


def test_no_try_is_promised_after_the_expiry(smtp, reviewer):
    smtp.server.will("defer")
    mail = queue(expires_after=30)
    smtp.deliver()
    assert "before its next try." in page_of(reviewer, mail)


def test_scheduled_mail_can_be_hurried(make, reviewer):
    mail = make(send_at=timezone.now() + timedelta(days=1))
    assert "it will be tried at" in page_of(reviewer, mail)
    assert buttons(reviewer, mail) == ["send-now", "cancel"]


def test_mail_can_outlive_its_transport(make, reviewer, configure):
    configure(TRANSPORTS={"old": {}})
    mail = make(transport="old")
    configure(TRANSPORTS={})
    assert "its transport is no longer in the settings" in page_of(reviewer, mail)


def test_doubt_that_the_provider_may_settle(api, make, reviewer):
    assert "the provider will be asked at about" in page_of(reviewer, make("uncertain"))


def test_doubt_that_its_purpose_will_dismiss(make, reviewer, configure):
    configure(PURPOSES={"digest": {"on_uncertain": "dismiss"}})
    assert "it will be dismissed at" in page_of(reviewer, make("uncertain", purpose="digest"))


def test_a_broken_backend_keeps_nobody_from_deciding(make, reviewer, configure, caplog):
    mail = make("uncertain")
    configure(TRANSPORTS={"default": {"BACKEND": "no.such.Backend", "LIVE_IN_TESTS": True}})
    assert buttons(reviewer, mail) == ["mark-sent", "resend", "dismiss"]
    assert "ModuleNotFoundError" in caplog.text


def test_a_resent_mail_offers_nothing_more(make, reviewer):
    resend(mail := make("uncertain"))
    assert "it has been resent as a new email" in page_of(reviewer, mail)
    assert buttons(reviewer, mail) == []
