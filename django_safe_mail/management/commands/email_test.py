import time
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMessage
from django.core.management.base import BaseCommand, CommandError

from ... import values
from ...conf import DEFAULT_TRANSPORT, get_conf
from ...text import describe, one_line
from ...transports.advice import advice
from ...transports.base import Transport
from ...transports.direct import handoff_for
from ...transports.factory import make_transport
from ...transports.imap import Mailbox
from ...transports.lookup import LookupFailed
from ...transports.smtp import SmtpTransport
from ...transports.smtp_wire import Reply
from ...transports.switched_off import SwitchedOffTransport, sends_nothing
from ...transports.types import Outcome, Verdict

_BODY = "This mail was sent by manage.py email_test, through the transport {!r}.\n"


class Command(BaseCommand):
    help = "Sends one mail at once and outside the outbox, and shows what the server says."
    requires_system_checks = []  # a project with no worker yet can still test its mail server

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("address", help="Who gets the mail.")
        parser.add_argument("--transport", default=DEFAULT_TRANSPORT, help="The one to test.")
        parser.add_argument("--from", dest="sender", help="In place of DEFAULT_FROM_EMAIL.")

    def handle(self, *, address: str, transport: str, sender: str | None, **options: Any) -> None:
        self._transport = made = _transport_named(transport)
        conf, backend = made.conf, type(made.backend)
        body, sender = _BODY.format(conf.name), sender or settings.DEFAULT_FROM_EMAIL
        try:
            message = EmailMessage("Test mail", body, sender.strip(), [address.strip()])
            handoff = handoff_for(message, conf)
        except ValueError as error:
            raise CommandError(one_line(error)) from None
        if len(handoff.recipients) != 1 or "@" not in handoff.recipients[0]:
            raise CommandError(f"{address!r} is not one email address.")
        path = f"{backend.__module__}.{backend.__name__}"
        self._step, self._since = "", time.monotonic()
        if isinstance(made, SmtpTransport):
            made.listener, path = self._hear, f"{made.backend.host}:{made.backend.port}"
        self.stdout.write(f"From {handoff.message.fields.sender}, by {conf.name!r} ({path})")
        try:
            outcome = made.send(handoff)
            self._report(outcome, handoff.recipients[0])
            if isinstance(made.provider, Mailbox):
                self._open(made.provider)
        finally:
            made.close()
        if sends_nothing(backend):
            self.stdout.write("This transport's backend keeps mail on this machine.")
        else:
            self.stdout.write("Accepted. If it does not arrive, look in spam and the server's log.")

    def _hear(self, step: str, reply: Reply | None) -> None:
        if step != "reset":
            self._step = step
            if reply:
                self._print(step, str(reply))

    def _print(self, step: str, words: str) -> None:
        now = time.monotonic()
        milliseconds, self._since = (now - self._since) * 1000, now
        words = self._transport.redact(words)
        self.stdout.write(f"{step:<10}{milliseconds:>5.0f} ms  {words}".rstrip())

    def _report(self, outcome: Outcome, address: str) -> None:
        verdict, words, provider_id = outcome.answer_for(address)
        step = self._step or outcome.phase
        if not self._step:
            for name, seconds in outcome.timings.items():
                if name != "total":
                    self.stdout.write(f"{name:<10}{seconds * 1000:>5.0f} ms")
            self._print(step, f"{words} {provider_id}")
        if verdict is not Verdict.ACCEPTED:
            what = "It may or may not have gone" if verdict is Verdict.UNKNOWN else "Not sent"
            hint = advice(self._transport, verdict, step, words)
            raise CommandError(f"{what}. At {step}: {words}\n{hint}")

    def _open(self, mailbox: Mailbox) -> None:
        try:
            self._print("imap", f"The folder {mailbox.open()!r} opens.")
        except LookupFailed as error:
            words = self._transport.redact(str(error))
            raise CommandError(f"The mail was accepted, but look-ups fail. {words}") from None


def _transport_named(name: str) -> Transport:
    try:
        transports = get_conf().transports
        if (conf := transports.get(name.strip().lower())) is None:
            raise CommandError(f"{name!r} is not a transport. {values.suggest(name, transports)}")
        transport = make_transport(conf)
    except CommandError:
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, ImproperlyConfigured) else describe(error)
        raise CommandError(f"The transport cannot be set up. {cause}") from None
    if isinstance(transport, SwitchedOffTransport):
        raise CommandError(f"{transport.reason} Make the outbox the email backend again.")
    return transport
