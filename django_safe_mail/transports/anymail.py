"""Every Anymail backend: it builds the payload, and our HTTP layer sees what happens to it."""

from typing import Any

import anymail
from anymail import exceptions

from ..conf import TransportConf
from ..message.addresses import canonical
from ..text import describe
from .base import Transport
from .http import Exchange, guard
from .providers import Provider
from .types import Answer, Handoff, Outcome, Verdict

_UNSENDABLE = (
    exceptions.AnymailInvalidAddress,
    exceptions.AnymailSerializationError,
    exceptions.AnymailUnsupportedFeature,
)
_UNREADABLE = Answer(Verdict.UNKNOWN)


class AnymailTransport(Transport):
    def __init__(self, conf: TransportConf, backend: Any, provider: Provider) -> None:
        super().__init__(conf, backend, provider)
        self._reached_posting = False
        post_to_esp = backend.post_to_esp

        def post_and_note(*args: Any, **kwargs: Any) -> Any:
            self._reached_posting = True
            return post_to_esp(*args, **kwargs)

        backend.post_to_esp = post_and_note
        if create_session := getattr(backend, "create_session", None):
            backend.create_session = lambda: guard(create_session())

    @property
    def replay_window(self) -> float | None:
        return self.provider.replay_window

    def payload_version(self) -> str:
        return str(anymail.__version__)

    def _connect(self, deadline: float) -> None:
        self.backend.open()
        if session := getattr(self.backend, "session", None):
            guard(session)  # a subclass may make it without `create_session`

    def _send(self, handoff: Handoff) -> Outcome:
        self.require_unsealed(handoff)
        message: Any = self.thaw(handoff)
        self.provider.stamp(message, handoff)
        if fault := self.connect(handoff.deadline):
            return fault
        self._reached_posting, error = False, None
        with Exchange(handoff.deadline, self.provider.http_headers(handoff)) as exchange:
            try:
                self.backend.send_messages([message])
            except Exception as raised:
                error = raised  # perhaps from a `post_send` receiver, after a good send

        readable = exchange.response is None or self.provider.is_readable(exchange.response)
        answers = self._answers(message, handoff) if readable else {}
        if any(answer.verdict is Verdict.ACCEPTED for answer in answers.values()):
            outcome = exchange.outcome(Verdict.ACCEPTED)
        elif exchange.response is not None:
            verdict = self.provider.judge(exchange.response, handoff)
            if (
                exchange.response.status_code >= 300
                or verdict is not Verdict.UNKNOWN
                or not answers
            ):
                return exchange.outcome(verdict)
            all_rejected = all(answer.verdict is Verdict.PERMANENT for answer in answers.values())
            outcome = exchange.outcome(Verdict.PERMANENT if all_rejected else Verdict.UNKNOWN)
        elif exchange.error:
            return exchange.failure()
        else:
            return exchange.outcome(*self._without_request(error))
        outcome.answers = answers
        outcome.provider_id = next((a.provider_id for a in answers.values() if a.provider_id), "")
        return outcome

    def _answers(self, message: Any, handoff: Handoff) -> dict[str, Answer]:
        statuses = getattr(getattr(message, "anymail_status", None), "recipients", None)
        if not statuses or not self._reached_posting:
            return {}
        named = {
            canonical(address): Answer(
                self.provider.statuses.get(status.status, Verdict.UNKNOWN),
                str(status.status),
                str(status.message_id or ""),
            )
            for address, status in statuses.items()
        }
        # A reply that took the mail need not name everyone, such as the Cc of a batch.
        taken = [answer for answer in named.values() if answer.verdict is Verdict.ACCEPTED]
        unnamed = Answer(Verdict.ACCEPTED) if taken else _UNREADABLE
        return {address: named.get(address.lower(), unnamed) for address in handoff.recipients}

    def _without_request(self, error: Exception | None) -> tuple[Verdict, str]:
        if error is None and not self._reached_posting:
            return Verdict.PERMANENT, "A pre_send receiver cancelled it."
        reply = describe(error) if error else "The backend gave no result."
        if isinstance(error, _UNSENDABLE) or type(error) is exceptions.AnymailError:
            return Verdict.PERMANENT, reply
        # Once it began to post, a subclass may have used a client that we cannot see.
        return Verdict.UNKNOWN if self._reached_posting else Verdict.TEMPORARY, reply
