import threading
from uuid import uuid4

import pytest
from django.core import mail as django_mail
from django.core.mail import EmailMessage, send_mail
from django.core.mail.backends import smtp as django_smtp
from django.core.mail.backends.base import BaseEmailBackend
from django.core.management import call_command

from django_safe_mail import DeliveryRefused, resend
from django_safe_mail.message.freeze import freeze
from django_safe_mail.message.thaw import ThawedMessage
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FlakySmtpServer
from tests.support import PAT, SAM, queue, queue_message, state, wait_for

KIM = "kim@example.com"
taken = []
released = threading.Event()


class OwnError(BaseException):
    pass


class Custom(BaseEmailBackend):
    """Does what each subject says."""

    def __init__(self, opens=True, **kwargs):
        super().__init__(**kwargs)
        self.opens = opens

    def open(self):
        if not self.opens:
            raise ConnectionError

    def send_messages(self, messages):
        (message,) = messages
        if message.subject == "raise":
            raise OwnError
        if message.subject in ("refuse", "defer"):
            raise DeliveryRefused("no", temporary=message.subject == "defer")
        if message.subject == "hang":
            released.wait()
        taken.append(message)
        return int(message.subject != "zero")


class Rerouting(django_smtp.EmailBackend):
    def send_messages(self, messages):
        for message in messages:
            message.to = [SAM]
        return super().send_messages(messages)


@pytest.fixture
def use(smtp, configure):
    def use_backend(path, timeout=20, **options):
        entry = {"BACKEND": path, "OPTIONS": options, "TIMEOUT": timeout, "LIVE_IN_TESTS": True}
        configure(TRANSPORTS={"default": entry})
        return smtp

    taken.clear()
    released.clear()
    return use_backend


def test_only_proof_counts_as_not_sent(use):
    outbox = use(f"{__name__}.Custom")
    mails = [queue(subject=subject) for subject in ("raise", "zero", "refuse", "defer", "fine")]
    outbox.deliver()
    assert [state(mail) for mail in mails] == [
        "uncertain",
        "uncertain",
        "refused",
        "queued",
        "sent",
    ]


@pytest.mark.parametrize("path", [f"{__name__}.Custom", "no.such.Backend"])
def test_a_backend_that_does_not_open_has_sent_nothing(use, path):
    outbox = use(path, opens=False)
    mail = queue()
    outbox.deliver()
    assert (state(mail), mail.tries) == ("queued", 0)


@pytest.mark.django_db(transaction=True)
def test_a_backend_that_hangs_is_left_behind_and_its_late_result_counts(use):
    outbox = use(f"{__name__}.Custom", timeout=0.5)
    hanging, other = queue(subject="hang"), queue()
    outbox.deliver()
    assert (state(hanging), state(other)) == ("uncertain", "sent")
    released.set()
    wait_for(lambda: state(hanging) == "sent")
    assert len(taken) == 2


def test_the_file_backend_writes_the_frozen_message(use, tmp_path):
    outbox = use("django.core.mail.backends.filebased.EmailBackend", file_path=tmp_path)
    mail = queue()
    outbox.deliver()
    assert mail.message_id in "".join(path.read_text() for path in tmp_path.iterdir())


def test_a_subclass_of_the_smtp_backend_keeps_its_override(use, smtp):
    outbox = use(f"{__name__}.Rerouting", **smtp.server.transport()["OPTIONS"])
    queue(PAT)
    outbox.deliver()
    assert [arrival.recipients for arrival in outbox.inbox] == [[SAM]]


def test_without_an_envelope_a_resend_still_spares_those_who_have_it(smtp, use):
    smtp.server.will("refuse", to=SAM)
    mail = queue(PAT, SAM)
    smtp.deliver()
    use(f"{__name__}.Custom")
    resend(mail)
    smtp.deliver()
    assert [message.recipients() for message in taken] == [[SAM]]


def test_without_an_envelope_a_partly_sent_mail_goes_no_further(smtp, use):
    smtp.server.will("defer", to=SAM)
    mail = queue(PAT, SAM)
    smtp.deliver()
    use(f"{__name__}.Custom")
    smtp.advance(100)
    smtp.deliver()
    assert (state(mail), mail.has_failures, taken) == ("sent", True, [])


def test_under_test_mail_outbox_works_as_ever(db):
    send_mail("Hello", "Hi.", None, [PAT])
    assert (len(django_mail.outbox), EmailAttempt.objects.count()) == (1, 0)


def test_under_test_no_transport_sends_real_mail(outbox_in_memory, configure, enter):
    real = enter(FlakySmtpServer())
    configure(TRANSPORTS={"default": real.transport()})
    queue()
    call_command("reconcile_emails")
    assert (len(django_mail.outbox), real.inbox) == (1, [])


class ToStaging(EmailMessage):
    def recipients(self):
        return [SAM]


def test_a_backend_gets_the_envelope_that_the_message_chose(outbox_in_memory):
    queue_message(ToStaging("Hello", "Hi.", to=[PAT]))
    call_command("reconcile_emails")
    assert [message.recipients() for message in django_mail.outbox] == [[SAM]]


@pytest.mark.parametrize(
    ("cc", "bcc", "to_afterwards"), [([SAM], [], [SAM]), ([], [SAM], [SAM]), ([], [SAM, KIM], [])]
)
def test_a_resend_has_a_to_unless_that_would_show_blind_copies(cc, bcc, to_afterwards):
    frozen = freeze(EmailMessage("Hello", "Hi.", to=[PAT], cc=cc, bcc=bcc), uuid4(), 2**20)
    message = ThawedMessage(frozen)
    message.keep_only(cc + bcc)
    assert (message.to, message.recipients()) == (to_afterwards, cc + bcc)


def test_the_console_prints_mail_in_another_charset(outbox_in_memory, configure, capsys):
    console = {"BACKEND": "django.core.mail.backends.console.EmailBackend", "LIVE_IN_TESTS": True}
    configure(TRANSPORTS={"default": console})
    message = EmailMessage("Hello", "Grüße", to=[PAT], headers={"X-Priority": 1})
    message.encoding = "iso-8859-1"
    mail = queue_message(message)
    call_command("reconcile_emails")
    assert state(mail) == "sent"
    assert "X-Priority: 1" in capsys.readouterr().out
