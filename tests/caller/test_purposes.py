import zipfile
from io import BytesIO

import pytest
from django.core.mail import EmailMessage

from django_safe_mail import DecisionRefused, resend
from django_safe_mail.storage import contents
from django_safe_mail.testing import FlakySmtpServer
from tests.support import PAT, events, fresh, queue, queue_message, state

UNSUBSCRIBE = {
    "List-Unsubscribe": "<mailto:u@example.com>, <https://example.com/u>",
    "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
}


def test_a_purpose_sets_defaults_that_options_override(smtp, configure):
    configure(PURPOSES={"Reset": {"priority": "10", "expires_after": 900}})
    mail = queue(purpose=" RESET ")
    assert (mail.priority, (mail.expires_at - mail.due_at).seconds) == (10, 900)
    assert queue(purpose="reset", priority=2).priority == 2


def test_retry_delays_of_its_own(smtp, configure):
    configure(PURPOSES={"code": {"retry_delays": []}})
    smtp.server.will("defer")
    mail = queue(purpose="code")
    smtp.deliver()
    assert state(mail) == "refused"


def test_sensitive_mail_keeps_no_subject_and_loses_its_content_once_settled(smtp, configure):
    configure(PURPOSES={"reset": {"sensitive": True}})
    mail = queue(purpose="reset", subject="Your code is 1234")
    smtp.deliver()
    assert smtp.inbox[0].subject == "Your code is 1234"
    assert (fresh(mail).subject, contents.load_one(mail)) == ("", b"")


def test_doubt_is_held_unless_the_purpose_dismisses_it(smtp, configure):
    configure(PURPOSES={"digest": {"on_uncertain": "Dismiss", "dismiss_after": 600}})
    smtp.server.will("drop", "drop")
    digest, other = queue(purpose="digest"), queue()
    smtp.deliver()
    smtp.reconcile()
    assert state(digest) == "uncertain"
    smtp.advance(601)
    smtp.reconcile()
    assert (state(digest), state(other)) == ("dismissed", "uncertain")


@pytest.fixture
def validity(configure):
    answers = []

    def still_valid(attempt):
        if isinstance(answer := answers[-1], Exception):
            raise answer
        return answer

    configure(PURPOSES={"reminder": {"still_valid": still_valid}}, RETRY_DELAYS=[60])
    return answers


def test_still_valid_is_asked_before_each_try(smtp, validity):
    validity.append(True)
    smtp.server.will("defer")
    mail = queue(purpose="reminder")
    smtp.deliver()
    validity.append(False)
    smtp.advance(100)
    smtp.deliver()
    assert (state(mail), smtp.inbox) == ("cancelled", [])


@pytest.mark.parametrize("answer", [False, KeyError()])
def test_still_valid_is_asked_before_a_replay(api, validity, answer):
    validity.append(True)
    api.server.will("drop")
    mail = queue(purpose="reminder")
    api.deliver()
    validity.append(answer)
    api.reconcile()
    assert (state(mail), api.inbox) == ("uncertain", [])


def test_still_valid_is_asked_before_a_resend(smtp, validity):
    validity.append(True)
    smtp.server.will("drop")
    mail = queue(purpose="reminder")
    smtp.deliver()
    validity.append(False)
    with pytest.raises(DecisionRefused, match="no longer valid"):
        resend(mail)
    assert state(mail) == "uncertain"


def test_a_still_valid_that_raises_is_retried_and_then_refuses(smtp, validity):
    validity.append(KeyError("booking"))
    mail = queue(purpose="reminder")
    smtp.deliver()
    assert state(mail) == "queued"
    smtp.advance(100)
    smtp.deliver()
    assert (state(mail), smtp.inbox) == ("refused", [])
    assert "KeyError" in events(mail)[-1].detail["reply"]


@pytest.mark.parametrize("left_out", UNSUBSCRIBE)
def test_marketing_needs_one_click_unsubscribe(smtp, configure, left_out):
    configure(PURPOSES={"news": {"marketing": True}})
    headers = {name: value for name, value in UNSUBSCRIBE.items() if name != left_out}
    with pytest.raises(ValueError, match="RFC 8058"):
        queue_message(EmailMessage("News", "Hi.", to=[PAT], headers=headers), purpose="news")


def test_marketing_ranks_below_all_other_mail(outbox_to, configure):
    smtp = outbox_to(FlakySmtpServer(), CONNECTIONS=1)
    configure(PURPOSES={"news": {"marketing": True, "priority": 1000}})
    queue_message(EmailMessage("News", "Hi.", to=[PAT], headers=UNSUBSCRIBE), purpose="news")
    queue(subject="Receipt", priority=-1000)
    smtp.deliver()
    assert [arrival.subject for arrival in smtp.inbox] == ["Receipt", "News"]


def zipped(content):
    with zipfile.ZipFile(output := BytesIO(), "w") as archive:
        archive.writestr("member", content)
    return output.getvalue()


PDF, ZIP = b"%PDF-1.7\n" + b"x" * 3000 + b"\n%%EOF\n", zipped(b"x" * 3000)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"", "empty"),
        ("a.pdf", PDF[:-10], "truncated PDF"),
        ("a.pdf", PDF[:-10] + bytes(4096), "truncated PDF"),
        ("A.PDF", b"<html>Error</html>", "truncated PDF"),
        ("a.xlsx", ZIP[:-10], "truncated zip"),
        ("a.zip", zipped(ZIP)[:-60], "truncated zip"),
    ],
)
def test_check_attachments_refuses_broken_files(smtp, configure, name, content, cause):
    configure(PURPOSES={"report": {"check_attachments": True}})
    whole = [("a.pdf", PDF), ("padded.pdf", PDF + bytes(4096)), ("a.zip", ZIP), ("a.csv", "a,b\n")]
    assert queue_message(EmailMessage(to=[PAT], attachments=whole), purpose="report")
    with pytest.raises(ValueError, match=cause):
        queue_message(EmailMessage(to=[PAT], attachments=[(name, content)]), purpose="report")
