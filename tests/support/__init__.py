import threading
import time
from concurrent.futures import ThreadPoolExecutor

import django
import pytest
from django.core.mail import EmailMessage
from django.db import connections

from django_safe_mail import mail_options

MODERN = django.VERSION >= (6, 0)
PAT, SAM = "pat@example.com", "sam@example.com"

# For the arguments and settings that Django 6.1 deprecates, and that projects still use.
allows_deprecated = pytest.mark.filterwarnings(
    "ignore::PendingDeprecationWarning", "ignore::DeprecationWarning"
)


def queue(*to, subject="Hello", body="Hi.", **options):
    """Send one mail as an application would, and return it."""
    return queue_message(EmailMessage(subject, body, to=list(to) or [PAT]), **options)


def queue_message(message, **options):
    with mail_options(**options) as block:
        message.send()
    return (block.queued + block.suppressed)[0]


def fresh(mail):
    mail.refresh_from_db()
    return mail


def state(mail):
    return fresh(mail).state


def statuses(mail):
    return {recipient.address: recipient.status for recipient in fresh(mail).recipients}


def events(mail, kind=None):
    found = mail.events.using(mail.database).order_by("pk")
    return list(found.filter(kind=kind) if kind else found)


def last_report(mail):
    return events(mail, "reported")[-1].detail


def wait_for(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return result


def at_once(count, action):
    """Run `action(number)` in threads that are released together."""
    barrier = threading.Barrier(count)

    def run(number):
        try:
            barrier.wait()
            return action(number)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))
