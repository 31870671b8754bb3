"""A subclass of Django's SMTP backend that signs, filters or reroutes mail as it sends.

Its own `send_messages()` runs, and we stand in for `sendmail()` on its connection. What does not
pass through there we cannot see, so it counts as it would for any other backend.
"""

import re
import smtplib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..conf import TransportConf
from ..text import describe
from .generic import outcome_of_count
from .providers import Provider
from .smtp import SmtpTransport
from .smtp_connecting import NoConnection
from .smtp_conversation import Offer
from .staging import guarded_envelope
from .types import Answer, Handoff, Outcome, Verdict

_MAY_HAVE_IT = (Verdict.ACCEPTED, Verdict.UNKNOWN)
_NOT_REACHED = Answer(Verdict.NOT_STARTED, "The backend stopped before this recipient.")


class NotAccepted(smtplib.SMTPException):
    pass


class SmtpSubclassTransport(SmtpTransport):
    sends_through_backend = True
    _handoff: Handoff

    def __init__(self, conf: TransportConf, backend: Any, provider: Provider) -> None:
        super().__init__(conf, backend, provider)
        self._seen: list[Outcome] = []
        self._answers: dict[str, Answer] = {}
        backend.open = self._reopen

    def _connect(self, deadline: float) -> None:
        with suppress(NoConnection):  # it connects inside `send_messages()`, out of our sight
            super()._connect(deadline)
            self.backend.connection.sendmail = self._sendmail

    def _reopen(self) -> bool:
        """The backend's `open()`, so that we also see a connection on which it tries again."""
        self._connect(self._handoff.deadline)
        return False  # "it was open already", so the backend leaves it open

    def _send(self, handoff: Handoff) -> Outcome:
        message = self.thaw(handoff)
        if fault := self.connect(handoff.deadline):
            return fault
        self._handoff, self._seen, self._answers = handoff, [], {}
        count = 0
        try:
            count = self.backend.send_messages([message])
            doubt = "The backend reported success after a refusal." if count else ""
        except Exception as error:
            if not self._seen:
                raise
            is_ours = isinstance(error, NotAccepted) or isinstance(error.__cause__, NotAccepted)
            doubt = "" if is_ours else describe(error)
        finally:
            del self._handoff  # it holds the message
            if not self._seen:
                self.close()  # on a connection that had gone stale, the next mail would be in doubt
        if not self._seen:
            return outcome_of_count(count)
        outcome = self._overall(doubt, has_finished=bool(count))
        named = {
            a: self._answers[a.lower()] for a in handoff.recipients if a.lower() in self._answers
        }
        if named and outcome.verdict is Verdict.PERMANENT and outcome.phase == "rcpt":
            # A backend that sends to one recipient at a time stops at the first bad address.
            listed = {_bare(address).lower() for address in message.recipients()}
            named = {a: _NOT_REACHED for a in handoff.recipients if a.lower() in listed} | named
        return replace(outcome, answers=named)

    def _overall(self, doubt: str, *, has_finished: bool) -> Outcome:
        """The answer for recipients that were filtered out, rerouted or not reached.

        `doubt` says why the backend may have sent the mail some other way after a refusal.
        """
        last = self._seen[-1]
        if doubt and last.verdict not in _MAY_HAVE_IT:
            self._answers = {a: n for a, n in self._answers.items() if n.verdict in _MAY_HAVE_IT}
            return Outcome(Verdict.UNKNOWN, "send", doubt)
        is_whole = has_finished and last.verdict is Verdict.ACCEPTED
        if not is_whole and any(outcome.verdict in _MAY_HAVE_IT for outcome in self._seen):
            return replace(last, verdict=Verdict.UNKNOWN)  # what went may have been meant for them
        return last

    def _sendmail(
        self, sender: str, to: str | Sequence[str], content: str | bytes, *args: Any, **kwargs: Any
    ) -> dict[str, tuple[int, bytes]]:
        addresses = tuple(map(_bare, [to] if isinstance(to, str) else to))
        earlier = (self._answers.get(address.lower()) for address in addresses)
        if any(answer and answer.verdict is Verdict.UNKNOWN for answer in earlier):
            raise NotAccepted("The server may have this mail already, so it is not sent again.")
        if not addresses:
            raise smtplib.SMTPRecipientsRefused({})
        if not (addresses := guarded_envelope(addresses, is_first=not self._seen)):
            return {}
        raw = re.sub(rb"\r?\n", b"\r\n", content.encode() if isinstance(content, str) else content)
        outcome = self._transfer(self._handoff, Offer(_bare(sender), addresses, len(raw)), raw)
        self._seen.append(outcome)
        for address in addresses:
            known = self._answers.get(address.lower())
            if not (known and known.verdict is Verdict.ACCEPTED):
                self._answers[address.lower()] = outcome.answer_for(address)
        if outcome.verdict is not Verdict.ACCEPTED:
            raise NotAccepted(outcome.reply)
        return {a: (550, answer.reply.encode()) for a, answer in outcome.answers.items()}


def _bare(address: str) -> str:
    """Django 5.2 passes addresses with their display names."""
    bare = smtplib.quoteaddr(address)[1:-1]
    if not bare.isprintable():
        raise ValueError("An address contains a line break.")
    return bare
