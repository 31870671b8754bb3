"""Every Anymail backend: it builds the payload, and our HTTP layer sees what happens to it."""

from collections.abc import Iterable
from typing import Any

import anymail
from anymail import exceptions

from ..conf import TransportConf
from ..exceptions import DeliveryRefused
from ..message.addresses import canonical
from ..text import describe
from .api import ApiTransport
from .http import Exchange, guard, preparing
from .providers import Provider
from .providers.base import unless_account
from .staging import guarded_payload
from .types import Answer, Handoff, Outcome, Verdict

_UNSENDABLE = (
    exceptions.AnymailInvalidAddress,
    exceptions.AnymailSerializationError,
    exceptions.AnymailUnsupportedFeature,
)
_MOST_TELLING_FIRST = [
    *(Verdict.ACCEPTED, Verdict.UNKNOWN, Verdict.FAULT),
    *(Verdict.UNEXPLAINED, Verdict.TEMPORARY, Verdict.PERMANENT),
]


class AnymailTransport(ApiTransport):
    def __init__(self, conf: TransportConf, backend: Any, provider: Provider) -> None:
        super().__init__(conf, backend, provider)
        run_pre_send = backend.run_pre_send

        def refuse_if_cancelled(message: Any) -> bool:
            if not run_pre_send(message):
                raise DeliveryRefused("A pre_send receiver cancelled it.")
            return True

        backend.run_pre_send = preparing(refuse_if_cancelled)
        backend.build_message_payload = preparing(guarded_payload(backend.build_message_payload))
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

    def _post(self, message: Any, handoff: Handoff, exchange: Exchange) -> Outcome:
        error = None
        try:
            preparing(self.provider.stamp)(message, handoff)
            self.backend.send_messages([message])
        except Exception as raised:
            error = raised  # perhaps from a `post_send` receiver, after a good send

        response = exchange.response
        entries = [] if response is None else self.provider.read_entries(response)
        entries = [e._replace(verdict=unless_account(e.verdict, e.reply)) for e in entries]
        is_readable = response is None or self.provider.is_readable(response)
        answers = self._answers(message, handoff, entries) if is_readable else {}
        verdict = _most_telling(answers.values()).verdict
        if verdict is not Verdict.ACCEPTED:
            if response is None:
                return self._unanswered(message, exchange, error)
            judged = self.provider.judge(response, handoff)
            # Under an error status, Anymail's reading of who was refused is guesswork.
            is_detailed = answers and (entries or response.status_code < 300)
            if not is_detailed or judged is Verdict.FAULT:
                return exchange.outcome(judged)
        outcome = exchange.outcome(verdict)
        outcome.answers = answers
        outcome.provider_id = next((a.provider_id for a in answers.values() if a.provider_id), "")
        return outcome

    def _answers(self, message: Any, handoff: Handoff, entries: list[Answer]) -> dict[str, Answer]:
        named = _by_entry(message, entries) or self._by_status(message)
        if not named:
            return {}
        # A reply that took the mail need not name everyone, such as the Cc of a batch.
        is_taken = _most_telling(named.values()).verdict is Verdict.ACCEPTED
        unnamed = Answer(Verdict.ACCEPTED if is_taken else Verdict.UNKNOWN)
        return {address: named.get(address.lower(), unnamed) for address in handoff.recipients}

    def _by_status(self, message: Any) -> dict[str, Answer]:
        status = getattr(message, "anymail_status", None)
        named: dict[str, Answer] = {}
        for spelling, reported in (getattr(status, "recipients", None) or {}).items():
            verdict, reply = self.provider.read_status(spelling, reported.status, status)
            answer, address = (
                Answer(verdict, reply, str(reported.message_id or "")),
                canonical(spelling),
            )
            # Anymail can list one address twice: in punycode, and in Unicode.
            named[address] = _most_telling([named.get(address, answer), answer])
        return named

    def _read_error(self, exchange: Exchange, error: Exception) -> Outcome | None:
        if isinstance(error, _UNSENDABLE) or type(error) is exceptions.AnymailError:
            return exchange.outcome(Verdict.PERMANENT, describe(error))
        return None


def _by_entry(message: Any, entries: list[Answer]) -> dict[str, Answer]:
    """A batch has an entry for each To, and every one of those carries the Cc and Bcc."""
    if not entries or len(entries) not in (1, len(message.to)):
        return {}
    shared = dict.fromkeys(map(canonical, message.recipients()), _most_telling(entries))
    return shared | dict(zip(map(canonical, message.to), entries, strict=False))


def _most_telling(answers: Iterable[Answer]) -> Answer:
    nothing = Answer(Verdict.UNKNOWN)
    return min(answers, key=lambda a: _MOST_TELLING_FIRST.index(a.verdict), default=nothing)
