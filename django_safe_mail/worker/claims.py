"""Choosing the next mail for each free connection."""

import time
from typing import NamedTuple

from ..conf import get_conf
from ..lifecycle import handoffs, screening
from ..lifecycle.changes import Change
from ..message.portability import is_for_one_provider
from ..models import Status
from ..transports.base import Transport
from ..transports.types import Envelope, Handoff
from .due import DueMail, Mail
from .recording import Entry, Job
from .senders import Pool, Sender

TURN = 0.05
"""Seconds of a project's callbacks after which the loop goes back to the answers in hand."""

_BYTES_IN_FLIGHT = 48 * 2**20


class Start(NamedTuple):
    sender: Sender
    mail: Mail
    following: Mail | None = None
    """Its envelope goes out behind the final dot of `mail`."""


class Chooser:
    """Takes due mail for one turn of the loop."""

    def __init__(self, due: DueMail, pool: Pool, *, has_answers: bool) -> None:
        self._due, self._pool, self._has_answers = due, pool, has_answers
        self._in_flight = sum(sending.job.attempt.size for sending in pool.busy.values())
        self._in_flight += sum(mail.attempt.size for mail in pool.chained)
        self._ends_at = time.monotonic() + TURN
        self._ran_callback = False
        self.instead: list[Change] = []
        """The changes for mail that turned out not to go."""

    def choose(self, count: int, room: int, *, chains: bool) -> list[Start]:
        """For up to `count` idle connections. There is `room` for more, once they are open."""
        starts = []
        for sender in sorted(self._pool.idle, key=lambda s: s.next_mail is None)[:count]:
            mail, sender.next_mail = sender.next_mail or self._take(sender), None
            if mail:
                starts.append(Start(sender, mail))
        for index, start in enumerate(starts):
            is_spare = len(self._due) > room - len(starts)
            if chains and is_spare and start.sender.transport.can_chain:
                starts[index] = start._replace(following=self._take(start.sender, to_chain=True))
        return starts

    def _take(self, sender: Sender, *, to_chain: bool = False) -> Mail | None:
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
        if attempt.transport != transport.conf.name:
            fields = mail.message.fields
            loses_signature = fields.sealed and not transport.has_envelope
            if needs_envelope or loses_signature or is_for_one_provider(fields):
                return handoffs.keep_from_fallback(attempt, transport.conf.name)
        if needs_envelope:
            return handoffs.refuse(attempt, "This backend cannot send to only the rest.")
        return None


def claim(start: Start) -> Entry | None:
    sender, mail, following = start
    attempt, conf, transport = mail.attempt, sender.conf, sender.transport
    deadline = time.monotonic() + conf.timeout.total_seconds()
    account = transport.account if transport.replay_window else ""
    if (change := handoffs.claim(attempt, mail.token, conf.timeout, account, conf.name)) is None:
        return None
    assert mail.message is not None
    handoff = Handoff(
        *(attempt.pk, mail.token, mail.message, attempt.addresses(Status.WAITING), deadline),
        sensitive=attempt.sensitive,
        next_envelope=following and _envelope(following),
    )
    return Entry(change, Job(attempt, handoff))


def _envelope(mail: Mail) -> Envelope:
    assert mail.message is not None
    (recipient,) = mail.attempt.addresses(Status.WAITING)
    return Envelope(mail.attempt.pk, mail.message, recipient)
