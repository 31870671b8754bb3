"""SMTP by phase: keeping a connection, and getting round a server's limits."""

import smtplib
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..conf import TransportConf
from . import smtp_replies
from .base import Transport
from .imap import Mailbox
from .providers import Provider
from .smtp_connecting import Connector
from .smtp_conversation import Conversation, Offer
from .smtp_headers import stamp, try_header
from .smtp_wire import Garbled, Listener, Wire
from .staging import current_guard
from .types import Envelope, Handoff, Outcome, Verdict

_QUIT_TIMEOUT = 1
# Postfix delays each reply by a second from a connection's tenth error on, and a bad address
# counts as two: one at RCPT, and one at the DATA that was sent with it.
_MOST_REFUSALS_IN_A_ROW = 4
_NOT_ABOUT_THE_MAIL = (Verdict.FAULT, Verdict.UNEXPLAINED)


class SmtpTransport(Transport):
    has_envelope = True
    sends_through_backend = False

    def __init__(self, conf: TransportConf, backend: Any, provider: Provider) -> None:
        super().__init__(conf, backend, provider)
        if conf.imap and not self.replay_window:  # a replay must be the same bytes
            self.provider = Mailbox(conf, backend, provider)
        self.listener: Listener | None = None
        self._connector = Connector(conf, backend, through_backend=self.sends_through_backend)
        self._wire: Wire | None = None
        self._connect_time = 0.0
        # Of the open connection:
        self._mails = self._refusals_in_a_row = 0
        self._sent_ahead: Offer | None = None
        # What the server has turned out to allow:
        self._pipelining_works = True
        self._most_recipients: int | None = None

    @property
    def replay_window(self) -> float | None:
        return self.provider.replay_window if self.provider.replays_over_smtp else None

    @property
    def _pipelines(self) -> bool:
        return bool(self._pipelining_works and self._wire and self._wire.has_extn("pipelining"))

    def _connect(self, deadline: float) -> None:
        if self._wire and self._wire.is_open:
            return
        began = time.monotonic()
        self._wire = self._connector.connect(deadline, self.listener)
        self._connect_time = round(time.monotonic() - began, 4)
        self._mails = self._refusals_in_a_row = 0
        # The staging guard works on hand-offs, and an envelope that is sent ahead is none.
        self.can_chain = self._pipelines and not (current_guard() or self.sends_through_backend)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, smtplib.SMTPResponseException):
            text = error.smtp_error
            return f"{error.smtp_code} {text.decode() if isinstance(text, bytes) else text}"
        return super()._describe(error)

    def close(self) -> None:
        if self._wire and not self._sent_ahead:
            self._wire.deadline = time.monotonic() + _QUIT_TIMEOUT
            with suppress(OSError):
                self._wire.write(b"QUIT\r\n")
                self._wire.peek(1, _QUIT_TIMEOUT)
        if isinstance(self.provider, Mailbox):
            self.provider.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._wire:
            self._wire.close()
        self._wire = self._sent_ahead = None
        super().close()

    def _send(self, handoff: Handoff) -> Outcome:
        offer = Offer(handoff.message.fields.sender, handoff.recipients, len(handoff.message.raw))
        return self._transfer(handoff, offer, handoff.message.raw)

    def _transfer(self, handoff: Handoff, offer: Offer, raw: bytes) -> Outcome:
        """One conversation, and more for as long as the server's limits explain its failure."""
        if self._sent_ahead not in (None, offer):
            self._hang_up()
        following = _offer_of(handoff.next_envelope) if self.can_chain else None
        pipelining_worked, chaining_failed = self._pipelining_works, False
        while True:
            was_open = self._wire is not None
            if outcome := self.connect(handoff.deadline):
                talk = None
                break
            was_used = self._mails > 0
            talk, outcome = self._converse(handoff, offer, raw, following)
            chaining_failed |= _chaining_failed(talk, outcome, self._mails)
            tries_again = self._adapt(talk, outcome, was_open=was_open, was_used=was_used)
            if tries_again or not talk.can_go_on:
                self._hang_up()
            elif self._is_worn(outcome):
                self.close()
            if not tries_again or time.monotonic() >= handoff.deadline:
                break
            following = None
        if not (talk and (talk.got_go_ahead or talk.can_go_on)):
            self._pipelining_works = pipelining_worked  # it did no better one command at a time
        outcome.chaining_failed = chaining_failed
        if handoff.sensitive and outcome.provider_id.encode() in raw:
            outcome.provider_id = ""  # the server quoted the mail, perhaps its token
        return outcome

    def _converse(
        self, handoff: Handoff, offer: Offer, raw: bytes, following: Offer | None
    ) -> tuple[Conversation, Outcome]:
        assert self._wire is not None
        self._wire.deadline = handoff.deadline
        talk = Conversation(
            self._wire,
            offer,
            partial(self._content, handoff, raw),
            pipelines=self._pipelines,
            most_recipients=self._most_recipients,
            was_sent_ahead=self._sent_ahead is not None,
            following=following if self._pipelines else None,
        )
        try:
            outcome = talk.run()
        except BaseException:
            self._hang_up()
            raise
        outcome.timings["connect"], self._connect_time = self._connect_time, 0.0
        self._sent_ahead = talk.following if talk.dot_written else None
        self._mails += 1
        self._refusals_in_a_row = 0 if talk.accepted else self._refusals_in_a_row + 1
        return talk, outcome

    def _is_worn(self, outcome: Outcome) -> bool:
        # On a used connection, the next mail's refusal would look like a cap and be tried twice.
        is_unexplained = outcome.verdict is Verdict.UNEXPLAINED
        return is_unexplained or self._refusals_in_a_row >= _MOST_REFUSALS_IN_A_ROW

    def _content(self, handoff: Handoff, raw: bytes, accepted: Sequence[str]) -> bytes:
        headers = self.provider.smtp_headers(handoff)
        if isinstance(self.provider, Mailbox):
            raw = try_header(handoff.token, accepted) + raw
        return stamp(raw, headers)

    def _adapt(
        self, talk: Conversation, outcome: Outcome, *, was_open: bool, was_used: bool
    ) -> bool:
        """Whether to try again on a new connection. Each reason can hold only so many times."""
        if talk.was_sent_ahead and not (talk.got_go_ahead or talk.can_go_on):
            return True  # nothing showed that those replies were this mail's
        if outcome.verdict not in _NOT_ABOUT_THE_MAIL:
            return False
        if fewer := _fewer_recipients(talk):
            self._most_recipients = fewer
            return True
        # Servers end idle connections, and cap the mails on one with all kinds of replies.
        if was_used or (was_open and outcome.verdict is Verdict.FAULT and not talk.dot_written):
            return True
        is_confused = bool(talk.refusal and smtp_replies.is_protocol_error(talk.refusal))
        if talk.dot_written:
            return is_confused and talk.following is not None
        if talk.pipelines and not talk.got_go_ahead and (is_confused or talk.error):
            self._pipelining_works = False
            return True
        return False


def _offer_of(envelope: Envelope | None) -> Offer | None:
    if envelope is None:
        return None
    return Offer(envelope.message.fields.sender, (envelope.recipient,), len(envelope.message.raw))


def _fewer_recipients(talk: Conversation) -> int:
    """How many to offer, if the server gave up the whole mail for having too many."""
    taken = len(talk.accepted)
    names_limit = talk.refusal and smtp_replies.is_recipient_limit(talk.refusal)
    if not (names_limit or talk.met_recipient_limit):
        return 0
    return taken if taken < len(talk.offered) else taken // 2


def _chaining_failed(talk: Conversation, outcome: Outcome, mails: int) -> bool:
    """`mails` counts this connection's, with this one. After the first, a cap is likelier."""
    if talk.was_sent_ahead and not talk.got_go_ahead:
        if talk.error:
            return isinstance(talk.error, TimeoutError | Garbled) or mails == 2
        return not (talk.refusal or talk.can_go_on)  # RSET got some other command's reply
    if not (talk.following and talk.dot_written):
        return False
    is_refused_at_once = mails == 1 and outcome.verdict in _NOT_ABOUT_THE_MAIL
    return talk.was_slow or outcome.verdict is Verdict.UNKNOWN or is_refused_at_once
