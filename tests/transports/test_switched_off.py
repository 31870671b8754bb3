"""The project's backend is the console or the dummy, outside Django's test environment."""

import django
import pytest
from django.core.mail import EmailMessage
from django.core.management import CommandError, call_command
from django.test import override_settings

from django_safe_mail import send_later
from django_safe_mail.conf import get_conf
from django_safe_mail.transports.direct import send_directly
from tests.support import PAT, queue, state
from tests.support.builders import report

CONSOLE, DUMMY, FILE, LOCMEM, SMTP = (
    f"django.core.mail.backends.{name}.EmailBackend"
    for name in ("console", "dummy", "filebased", "locmem", "smtp")
)


@pytest.fixture(autouse=True)
def outside_tests(monkeypatch):
    monkeypatch.setattr("django_safe_mail.transports.switched_off.under_test", lambda: False)


def backend(path):
    if django.VERSION >= (6, 1):
        return override_settings(MAILERS={"default": {"BACKEND": path}})
    return override_settings(EMAIL_BACKEND=path)


@pytest.mark.parametrize(
    "path", [CONSOLE, DUMMY, FILE, LOCMEM, "anymail.backends.console.EmailBackend"]
)
def test_mail_waits_until_the_outbox_is_back(smtp, configure, path):
    configure(RETRY_DELAYS=[])
    mails = [queue(), send_later(report)]
    with backend(path):
        for _ in range(2):
            smtp.deliver()
            smtp.advance(3600)
    assert (smtp.inbox, {(state(mail), mail.tries) for mail in mails}) == ([], {("queued", 0)})
    smtp.deliver()
    assert (len(smtp.inbox), {state(mail) for mail in mails}) == (2, {"sent"})


def test_nothing_else_reaches_the_server_either(smtp, override):
    override(ADMINS=[PAT] if django.VERSION >= (6, 0) else [("Pat", PAT)])
    smtp.server.will("drop")
    queue()
    smtp.deliver()
    with backend(DUMMY):
        smtp.advance(3600)
        smtp.reconcile()
        outcome = send_directly(EmailMessage(to=[PAT]), get_conf().transports["default"])
        with pytest.raises(CommandError, match="switched off"):
            call_command("email_test", PAT)
    assert (outcome.verdict, smtp.inbox) == ("fault", [])
    smtp.advance(3600)
    smtp.reconcile()
    assert "needs attention" in smtp.inbox[0].subject


def test_the_console_can_be_named_as_the_transport(smtp, configure, capsys):
    mail = queue(subject="For the console")
    configure(TRANSPORTS={"default": {"BACKEND": CONSOLE, "LIVE_IN_TESTS": True}})
    with backend(DUMMY):
        smtp.deliver()
    assert (state(mail), "For the console" in capsys.readouterr().out) == ("sent", True)


def test_a_backend_that_sends_switches_nothing_off(smtp):
    mail = queue()
    with backend(SMTP):
        smtp.deliver()
    assert state(mail) == "sent"


@pytest.mark.skipif(django.VERSION < (6, 1), reason="MAILERS is new in Django 6.1")
def test_a_default_mailer_that_nobody_named_as_the_transport_swallows_nothing(smtp, configure):
    mail = queue()
    configure(TRANSPORTS={"default": {"LIVE_IN_TESTS": True}})
    with backend(DUMMY):
        smtp.deliver()
    assert state(mail) == "queued"
