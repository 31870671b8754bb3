"""Choosing the next mail for each free connection."""

import time
from uuid import UUID

from ..conf import TransportConf, get_conf
from ..lifecycle import handoffs, screening
from ..lifecycle.changes import Change
from ..models import Status
from ..transports.base import Transport
from ..transports.types import Envelope, Handoff
from .due import DueMail, Mail
from .recording import Entry, Job
from .senders import Sender

TURN = 0.05
"""Seconds of a project's callbacks after which the loop goes back to the answers in hand."""

_BYTES_IN_FLIGHT = 48 * 2**20
_PORTABLE_EXTRAS = {"metadata", "tags", "track_clicks", "track_opens"}


class Chooser:
    """Takes due mail for one turn of the loop, with the changes for mail that must not go."""

    def __init__(
        self, due: DueMail, conf: TransportConf, in_flight: int, has_answers: bool
    ) -> None:
        self._due, self._conf = due, conf
        self._in_flight, self._has_answers = in_flight, has_answers
        self._ends_at = time.monotonic() + TURN
        self._ran_callback = False
        self.instead: list[Change] = []

    def take(self, sender: Sender, *, to_chain: bool = False) -> Mail | None:
        while mail := self._due.first():
            attempt = mail.attempt
            if self._in_flight and self._in_flight + attempt.size > _BYTES_IN_FLIGHT:
                return None
            if to_chain and len(attempt.addresses(Status.WAITING)) != 1:
                return None
            if get_conf().purpose(attempt.purpose).still_valid:
                if self._has_answers or (self._ran_callback and time.monotonic() > self._ends_at):
                    return None
                self._ran_callback = True
            self._due.pop()
            if change := self._objection(mail, sender.transport):
                self.instead.append(change)
            else:
                self._in_flight += attempt.size
                return mail
        return None

    def _objection(self, mail: Mail, transport: Transport) -> Change | None:
        attempt = mail.attempt
        if not attempt.recipients:  # damaged, or written by a newer release
            return handoffs.put_off(attempt, "Its recipients cannot be read.")
        # Under RATE it may have been read minutes ago, and the block may have ended since.
        screened = screening.screen([attempt]).get(attempt.pk) if mail.is_screened_out else None
        if instead := screened or handoffs.withhold(attempt):
            return instead
        if mail.message is None:
            return handoffs.refuse(attempt, "The stored message is missing or damaged.")
        needs_envelope = attempt.accepted_at and not transport.has_envelope
        if attempt.transport != self._conf.name:
            fields = mail.message.fields
            # A template or merge data lives at one provider, and an API strips a signature.
            is_tied = any(v for name, v in fields.extras.items() if name not in _PORTABLE_EXTRAS)
            if needs_envelope or is_tied or (fields.sealed and not transport.has_envelope):
                return handoffs.keep_from_fallback(attempt, self._conf.name)
        if needs_envelope:
            return handoffs.refuse(attempt, "This backend cannot send to only the rest.")
        return None


def claim(sender: Sender, mail: Mail, following: Mail | None) -> Entry | None:
    """`following` is the mail whose envelope may go out behind this one's final dot."""
    attempt, conf, transport = mail.attempt, sender.conf, sender.transport
    deadline = time.monotonic() + conf.timeout.total_seconds()
    account = transport.account if transport.replay_window else ""
    if (change := handoffs.claim(attempt, conf.timeout, account, conf.name)) is None:
        return None
    token: UUID = change.fields["claim_token"]
    assert mail.message is not None
    handoff = Handoff(
        *(attempt.pk, token, mail.message, attempt.addresses(Status.WAITING), deadline),
        sensitive=attempt.sensitive,
        next_envelope=following and _envelope(following),
    )
    return Entry(change, Job(attempt, handoff))


def _envelope(mail: Mail) -> Envelope:
    assert mail.message is not None
    (recipient,) = mail.attempt.addresses(Status.WAITING)
    return Envelope(mail.attempt.pk, mail.message, recipient)
