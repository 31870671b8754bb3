"""One mail transaction, from MAIL to the reply that follows the final dot."""

import re
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..text import describe
from . import smtp_chaining, smtp_replies
from .deadline import Stopwatch, time_left
from .smtp_wire import Garbled, Reply, Wire
from .types import Answer, Outcome, Verdict

_PIPELINE_DEPTH = 100  # deeper, and both sides could block on writing
_DOT_AT_LINE_START = re.compile(rb"\n\.")  # three times as fast as bytes.replace()
_ONE_WRITE = 64 * 1024
_PAST_THE_LIMIT = Answer(Verdict.NOT_STARTED, "The server takes no more recipients at a time.")


class Offer(NamedTuple):
    """What the server is told before the content."""

    sender: str
    recipients: tuple[str, ...]
    size: int


class Conversation:
    """After `run()`, its attributes say whether to try again, and how."""

    def __init__(
        self,
        wire: Wire,
        offer: Offer,
        content_for: Callable[[Sequence[str]], bytes],
        *,
        pipelines: bool,
        most_recipients: int | None = None,
        was_sent_ahead: bool = False,
        following: Offer | None = None,
    ) -> None:
        """`content_for` gets the accepted recipients. `following` goes out behind the dot."""
        self._wire, self._offer, self._content_for = wire, offer, content_for
        self.pipelines, self.was_sent_ahead, self.following = pipelines, was_sent_ahead, following
        self.offered = offer.recipients[:most_recipients]
        self.accepted: list[str] = []
        self.refusal: Reply | None = None
        """The reply that ended it, if that was about the whole mail."""
        self.error: OSError | None = None
        self.met_recipient_limit = False
        self.got_go_ahead = self.dot_written = self.can_go_on = self.was_slow = False
        self._answers = dict.fromkeys(offer.recipients[len(self.offered) :], _PAST_THE_LIMIT)
        self._phase = "mail"
        self._watch = Stopwatch()

    def run(self) -> Outcome:
        tls = isinstance(self._wire.sock, ssl.SSLSocket)
        try:
            answer = self._send_envelope() or self._upload() or self._await_reply()
        except OSError as error:
            self.error = error
            answer = Answer(Verdict.UNKNOWN if self.dot_written else Verdict.FAULT, describe(error))
        self._watch.lap("reply" if self.dot_written else "upload")
        return Outcome(
            *(answer.verdict, self._phase, answer.reply, answer.provider_id),
            answers=self._answers,
            timings=self._watch.timings,
            tls=tls,
        )

    def _send_envelope(self) -> Answer | None:
        """MAIL, RCPT and DATA. Returns the refusal, unless the server now awaits the content."""
        commands = self._commands(self._offer._replace(recipients=self.offered))
        depth, written = _PIPELINE_DEPTH if self.pipelines else 1, 0
        self._begin("mail")
        if self.was_sent_ahead:
            smtp_chaining.await_envelope(self._wire)
            written = len(commands)

        def reply_to(index: int) -> Reply:
            nonlocal written
            if index >= written:
                self._wire.write(b"".join(commands[index : index + depth]))
                written = index + depth
            return self._wire.read_reply()

        if (reply := reply_to(0)).code != 250:
            return self._refused(reply)
        self._begin("rcpt")
        for index, address in enumerate(self.offered, 1):
            if self.met_recipient_limit and index >= written:
                self._answers[address] = _PAST_THE_LIMIT
            elif refusal := self._note(address, reply_to(index)):
                return refusal
        data = len(commands) - 1
        if not self.accepted:
            self._wire.begin("reset")
            with suppress(OSError):
                if data >= written or reply_to(data).code >= 400:
                    self._reset()
            return self._answers[self.offered[0]]
        self._begin("data")
        if (reply := reply_to(data)).code != 354:
            return self._refused(reply)
        if self._wire.has_unread:
            raise Garbled("the server sent more replies than it was asked for")
        self.got_go_ahead = True
        return None

    def _note(self, address: str, reply: Reply) -> Answer | None:
        """Take in the reply to one RCPT. Returns it as a refusal if it ends the transaction."""
        if 250 <= reply.code < 260:
            self.accepted.append(address)
        elif reply.code == 421 or (self.pipelines and smtp_replies.is_protocol_error(reply)):
            return self._refused(reply)
        elif self.accepted and smtp_replies.may_be_recipient_limit(reply):
            self.met_recipient_limit = True
            self._answers[address] = Answer(Verdict.NOT_STARTED, str(reply))
        else:
            self._answers[address] = self._judge(reply, [address])
        return None

    def _reset(self) -> None:
        self._wire.write(b"RSET\r\n")
        self.can_go_on = self._wire.read_reply().code == 250 and not self._wire.has_unread

    def _upload(self) -> Answer | None:
        self._begin("upload")
        content = _DOT_AT_LINE_START.sub(b"\n..", self._content_for(self.accepted))
        if content.startswith(b"."):
            content = b"." + content
        last = b".\r\n" if content.endswith(b"\r\n") else b"\r\n.\r\n"
        if self.following:
            last += b"".join(self._commands(self.following))
        if len(content) <= _ONE_WRITE:
            last = content + last
        else:
            try:
                self._wire.write(content)
            except ConnectionError, ssl.SSLError:
                return self._refused(self._wire.read_reply())  # it may have said why
        time_left(self._wire.deadline)  # a worker that was frozen must send nothing
        self.dot_written = True
        self._begin("reply")
        self._wire.write(last)
        self._watch.lap("upload")
        return None

    def _await_reply(self) -> Answer:
        began = time.monotonic()
        reply = self._wire.read_reply()
        self.was_slow = time.monotonic() - began > smtp_chaining.SLOW
        if self.following:
            smtp_chaining.check_alignment(self._wire, reply)
        if reply.code in (250, 251):
            answer = Answer(Verdict.ACCEPTED, str(reply), smtp_replies.queue_id(reply))
        else:
            answer = self._refused(reply)
        is_in_step = bool(self.following) or not self._wire.has_unread
        self.can_go_on = is_in_step and answer.verdict not in (Verdict.FAULT, Verdict.UNKNOWN)
        return answer

    def _commands(self, offer: Offer) -> list[bytes]:
        size = f" SIZE={offer.size}" if self._wire.has_extn("size") else ""
        return [
            f"MAIL FROM:<{offer.sender}>{size}\r\n".encode(),
            *(f"RCPT TO:<{address}>\r\n".encode() for address in offer.recipients),
            b"DATA\r\n",
        ]

    def _begin(self, phase: str) -> None:
        self._phase = phase
        self._wire.begin(phase)

    def _refused(self, reply: Reply) -> Answer:
        self.refusal = reply
        return self._judge(reply, [] if self._phase == "rcpt" else self.accepted)

    def _judge(self, reply: Reply, recipients: Sequence[str]) -> Answer:
        verdict = smtp_replies.judge(reply, self._phase, self._offer.sender, recipients)
        return Answer(verdict, str(reply))
