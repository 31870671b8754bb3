"""The kit as a user meets it, starting with the samples in its manual page."""

import os
import re
import subprocess
import sys
import threading
from datetime import timedelta
from typing import get_args

import pytest
from django.core import mail as django_mail
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMessage, EmailMultiAlternatives, send_mail
from django.core.management import call_command
from django.test import TestCase, TransactionTestCase
from django.utils import timezone
from django_q.conf import Conf

from django_safe_mail import send_later, signals
from django_safe_mail.models import EmailAttempt, State
from django_safe_mail.testing import FakeProvider, FlakySmtpServer, Outbox
from django_safe_mail.testing.factories import EmailAttemptFactory
from django_safe_mail.testing.script import Act
from tests.support import PAT, SAM, events, queue, queue_message, state
from tests.support.builders import report
from tests.support.project import ROOT

PAGE = (ROOT / "docs/testing.md").read_text()
PYTEST_SAMPLE, TESTCASE_SAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
ACTS = re.findall(r"^\| `(\w+)` \|.*\| (yes|no) \| `(\w+)` \|$", PAGE, re.MULTILINE)

SETTINGS = """
import django

SECRET_KEY = "for tests only"
INSTALLED_APPS = ["django_q", "django_safe_mail"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 90}
if django.VERSION >= (6, 1):
    MAILERS = {
        "default": {"BACKEND": "django_safe_mail.backends.OutboxBackend"},
        "smtp": {"OPTIONS": {"host": "127.0.0.1"}},
    }
else:
    EMAIL_BACKEND = "django_safe_mail.backends.OutboxBackend"
"""
# As reusable apps do it: Django is set up only after pytest has loaded the plugins.
CONFTEST = """
import os

pytest_plugins = ["django_safe_mail.testing.fixtures"]


def pytest_configure():
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    django.setup()
"""

each_server = pytest.mark.parametrize("server", [FakeProvider, FlakySmtpServer])


def run_in_new_project(folder, sample, *command):
    for name, text in {"settings": SETTINGS, "conftest": CONFTEST, "test_mail": sample}.items():
        (folder / f"{name}.py").write_text(text)
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    del environment["DJANGO_SETTINGS_MODULE"]
    command = [sys.executable, "-W", "error", "-m", *command]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_pytest_sample(tmp_path):
    output = run_in_new_project(tmp_path, PYTEST_SAMPLE, "pytest", "-p", "pytest_django.plugin")
    assert "3 passed" in output


def test_the_testcase_sample(tmp_path):
    output = run_in_new_project(tmp_path, TESTCASE_SAMPLE, "django", "test", "--settings=settings")
    assert "Ran 2 tests" in output


class Story:
    def test_a_lost_answer_and_a_second_click_give_one_mail(self):
        heard = []

        def listen(attempt, **kwargs):
            heard.append(attempt.state)

        for signal in (signals.uncertain, signals.sent):
            signal.connect(listen)
            self.addCleanup(signal.disconnect, listen)
        outbox = self.enterContext(Outbox())
        outbox.server.will("accept_then_time_out")
        for _click in range(2):
            queue(key="booking-7")
            outbox.reconcile()
        assert (outbox.server.copies(PAT), heard) == (1, ["uncertain", "sent"])


class TestUnderTestCase(Story, TestCase):
    pass


class TestUnderTransactionTestCase(Story, TransactionTestCase):
    pass


def test_without_the_kit_all_mail_ends_in_djangos_outbox(db, configure, enter):
    server = enter(FlakySmtpServer())
    configure(TRANSPORTS={"default": server.transport()})
    send_mail("Now", "Hi.", None, [PAT])
    later = send_later(report)
    assert (EmailAttempt.objects.get(), later.state) == (later, "rendering")
    call_command("reconcile_emails")
    assert ([mail.subject for mail in django_mail.outbox], server.inbox) == (["Now", "Report"], [])


@each_server
@pytest.mark.parametrize(("act", "arrives", "expected"), ACTS)
def test_each_act_does_what_the_page_says(outbox_to, server, act, arrives, expected):
    outbox = outbox_to(server(), TIMEOUT=1 if act == "accept_then_time_out" else 20)
    outbox.server.will(act)
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == (expected, arrives == "yes")


def test_the_page_lists_every_act():
    assert {act for act, _, _ in ACTS} == set(get_args(Act))


@each_server
def test_an_act_for_an_address_waits_for_mail_to_it(outbox_to, server):
    outbox = outbox_to(server(), TIMEOUT=20)
    outbox.server.will("drop", to="Sam@example.com")
    other, meant = queue(PAT), queue(PAT, SAM)
    outbox.deliver()
    assert (state(other), state(meant)) == ("sent", "uncertain")


def test_a_misspelt_act_names_its_nearest_match():
    with pytest.raises(ValueError, match="accept_then_time_out"):
        FakeProvider().will("accept_then_timeout")


@each_server
def test_an_outage(outbox_to, server):
    outbox = outbox_to(server(), TIMEOUT=20)
    outbox.server.stop()
    mail = queue()
    outbox.deliver()
    assert state(mail) == "queued"
    outbox.server.start()
    outbox.advance(60)
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == ("sent", 1)


@each_server
def test_an_arrival_reads_the_same_from_either_server(outbox_to, server):
    outbox = outbox_to(server(), TIMEOUT=20)
    message = EmailMultiAlternatives("Grüße", "Größe\n42\n", to=[PAT], bcc=[SAM])
    message.attach_alternative("<p>42</p>", "text/html")
    queue_message(message)
    outbox.deliver()
    (mail,) = outbox.inbox
    assert (mail.sender, mail.recipients) == ("shop@example.com", [PAT, SAM])
    assert (mail.subject, mail.body) == ("Grüße", "Größe\n42\n")


def test_an_outbox_that_cannot_start_leaves_no_server_behind(override):
    override(SAFE_MAIL={"MAX_SIZE": "huge"})
    threads = set(threading.enumerate())
    with pytest.raises(ImproperlyConfigured), Outbox(FlakySmtpServer()):
        pass
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("wanted", State.values)
def test_the_factory_makes_every_state_with_its_history(db, wanted):
    mail = EmailAttemptFactory(state=wanted, key="invoice-7")
    history = [event.state for event in events(mail)]
    assert (state(mail), mail.key, django_mail.outbox) == (wanted, "invoice-7", [])
    assert history[-1:] == ([] if wanted in ("rendering", "queued") else [wanted])


def test_the_factory_sends_nothing_where_tasks_run_inline(transactional_db, monkeypatch):
    monkeypatch.setattr(Conf, "SYNC", True)
    mail = EmailAttemptFactory(state="refused")
    assert (state(mail), django_mail.outbox) == ("refused", [])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"key": "spent", "to": [PAT]}, "already have a mail"),
        ({"to": []}, "needs a recipient"),
        ({"state": "rendering", "message": EmailMessage(to=[PAT])}, "has no message"),
        ({"state": "claimed", "send_at": timezone.now() + timedelta(days=9)}, "not due yet"),
    ],
)
def test_the_factory_says_what_it_cannot_make(db, arguments, complaint):
    EmailAttemptFactory(key="spent", to=[PAT])
    with pytest.raises(ValueError, match=complaint):
        EmailAttemptFactory(**arguments)


def test_freezegun_can_start_before_django_is_set_up(monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    code = "import django_safe_mail.testing, freezegun; freezegun.freeze_time('2020-01-01').start()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
