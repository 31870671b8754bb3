"""A resend holds the key of the mail that it repeats, and no other."""

import pytest

from django_safe_mail import DecisionRefused, resend, send_later
from tests.support import PAT, SAM, queue, state
from tests.support.builders import report


def refused_by_its_builder(outbox, configure, monkeypatch):
    configure(RETRY_DELAYS=[])
    mail = send_later(report, key="report-7")
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.builders.report", lambda: 1 / 0)
        outbox.deliver()
    assert state(mail) == "refused"
    return mail


def test_a_resend_that_was_built_late_takes_the_key(smtp, configure, monkeypatch):
    resend(refused_by_its_builder(smtp, configure, monkeypatch))
    smtp.deliver()
    click = send_later(report, key="report-7")
    smtp.deliver()
    assert (state(click), smtp.server.copies(PAT)) == ("cancelled", 1)


def test_a_resend_that_was_built_late_yields_to_the_keys_holder(smtp, configure, monkeypatch):
    mail = refused_by_its_builder(smtp, configure, monkeypatch)
    send_later(report, key="report-7")
    smtp.deliver()
    again = resend(mail)
    smtp.deliver()
    assert (state(again), smtp.server.copies(PAT)) == ("cancelled", 1)


def test_a_refused_mail_is_not_resent_once_another_has_its_key(smtp):
    smtp.server.will("refuse")
    refused = queue(key="booking-7")
    smtp.deliver()
    queue(key="booking-7")
    with pytest.raises(DecisionRefused, match="taken its place"):
        resend(refused)
    smtp.deliver()
    assert (refused.find_successor(), smtp.server.copies(PAT)) == (None, 1)


def test_a_resend_to_some_recipients_does_not_spend_their_own_key(smtp):
    smtp.server.will("refuse", "refuse", to=SAM)
    mail = queue(PAT, SAM, key="booking-7")
    for _ in range(2):
        smtp.deliver()
        mail = resend(mail)
    queue(SAM, subject="For Sam alone", key="booking-7")
    smtp.deliver()
    assert "For Sam alone" in [arrival.subject for arrival in smtp.inbox]
