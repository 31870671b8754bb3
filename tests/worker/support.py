import asyncio
import time
from collections import Counter

from django.core.mail import EmailMessage, send_mass_mail

from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.worker import transport_state
from django_safe_mail.worker.stopping import Stop
from tests.support import queue_message

SHOP = "shop@example.com"
UNHEARD_OF = "550 5.7.1 Konto gesperrt"


def backlog(count, sender=None, name=""):
    send_mass_mail([("Hello", "Hi.", sender, [f"{name}{n}@example.com"]) for n in range(count)])


def queue_from(sender, to, **options):
    return queue_message(EmailMessage("Hello", "Hi.", sender, [to]), **options)


def states(database="default"):
    return Counter(EmailAttempt.objects.using(database).values_list("state", flat=True))


def leases():
    return transport_state.read("default").leases


def holds(transport="default"):
    return transport_state.read(transport).holds


def arrived_once(server):
    """How many recipients have the mail. Fails if any has it twice."""
    copies = Counter(address for arrival in server.inbox for address in arrival.recipients)
    assert set(copies.values()) <= {1}
    return len(copies)


def run_for(outbox, seconds, step):
    for _ in range(seconds // step):
        outbox.deliver()
        outbox.advance(step)
    outbox.deliver()


def slowly_says_no(attempt):
    time.sleep(0.25)
    return False


class StopWhen(Stop):
    def __init__(self, condition):
        super().__init__()
        self._condition, self._ends_at = condition, time.monotonic() + 10

    @property
    def is_asked(self):
        assert time.monotonic() < self._ends_at, "the condition never came to hold"
        return bool(self._condition())


def greets_late(connection):
    time.sleep(1.5)
    connection.sendall(b"220 at last\r\n")


class Slow(FlakySmtpServer):
    seconds = 0.05

    async def handle_DATA(self, *arguments):
        reply = await super().handle_DATA(*arguments)
        await asyncio.sleep(self.seconds)
        return reply


class Picky(FlakySmtpServer):
    """`objects` takes the sender and the recipient, and returns a reply to RCPT or nothing."""

    def __init__(self, objects=None):
        super().__init__()
        self.objects, self.offered = objects, []

    async def handle_RCPT(self, smtp, session, envelope, address, options):
        self.offered.append(address)
        objection = self.objects and self.objects(envelope.mail_from, address)
        return objection or await super().handle_RCPT(smtp, session, envelope, address, options)


def suspended(sender, to):
    return UNHEARD_OF


def dislikes_bad_addresses(sender, to):
    return to.startswith("bad") and UNHEARD_OF
