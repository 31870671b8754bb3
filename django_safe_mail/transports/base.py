import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.utils.crypto import salted_hmac

from ..conf import TransportConf
from ..exceptions import DeliveryRefused
from ..message.thaw import ThawedMessage, thaw
from ..text import describe, one_line, only_codes
from ..tracing import handoff_span
from . import staging
from .providers import Provider
from .types import Answer, Handoff, Outcome, Verdict

_SECRET_NAME = re.compile(r"pass|secret|token|api_?key|access_key", re.IGNORECASE)
_ACCOUNT_NAME = re.compile(r"^(host|port|username|url|api_url|send_defaults|.*_params)$")
_BEFORE_THE_CONTENT = ("start", "connect", "mail", "rcpt", "data")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+@")


class Transport:
    """One connection of a configured transport. One thread uses it at a time."""

    has_envelope = False
    """Whether it can send the same bytes to just some of the recipients."""
    can_chain = False
    """Whether it makes use of `Handoff.next_envelope`."""
    default_connections = 8

    def __init__(self, conf: TransportConf, backend: Any, provider: Provider) -> None:
        self.conf = conf
        self.backend = backend
        self.provider = provider
        backend.fail_silently = False

    @property
    def replay_window(self) -> float | None:
        return None

    @cached_property
    def account(self) -> str:
        """Changes with the endpoint, the credentials and whatever else shapes the payload."""
        settings = vars(self.backend).items()
        shaping = sorted(
            (name, repr(value)) for name, value in settings if _ACCOUNT_NAME.match(name)
        )
        described = repr((type(self.backend), self.payload_version(), shaping, self._secrets))
        return salted_hmac("django_safe_mail.account", described, algorithm="sha256").hexdigest()

    def payload_version(self) -> str:
        return ""

    def connect(self, deadline: float) -> Outcome | None:
        """Get ready to send. Returns the fault, if there is one."""
        try:
            self._connect(deadline)
        except Exception as error:
            self.close()
            return Outcome(Verdict.FAULT, "connect", self.redact(self._describe(error)))
        return None

    def send(self, handoff: Handoff) -> Outcome:
        """Never raises: whatever is not proof of an outcome is doubt."""
        began = time.monotonic()
        if began >= handoff.deadline:
            return Outcome(Verdict.NOT_STARTED, "start", "The claim ran out before it was used.")
        with handoff_span(handoff.message.fields.trace) as span:
            try:
                outcome = staging.guarded(self._send, handoff)
            except DeliveryRefused as refusal:
                verdict = Verdict.TEMPORARY if refusal.temporary else Verdict.PERMANENT
                outcome = Outcome(verdict, "send", str(refusal))
            except BaseException as error:
                outcome = Outcome(Verdict.UNKNOWN, "send", describe(error))
            span.update(id=str(handoff.id), transport=self.conf.name)
            span.update(verdict=outcome.verdict.value, phase=outcome.phase)
        outcome.timings["total"] = round(time.monotonic() - began, 4)
        may_quote = handoff.sensitive and outcome.phase not in _BEFORE_THE_CONTENT
        clean = only_codes if may_quote else self.redact
        outcome.reply = clean(outcome.reply)
        outcome.provider_id = self.redact(outcome.provider_id) if outcome.provider_id else ""
        for address, (verdict, reply, provider_id) in outcome.answers.items():
            outcome.answers[address] = Answer(verdict, clean(reply), self.redact(provider_id))
        return outcome

    def close(self) -> None:
        with suppress(Exception):
            self.backend.close()

    def redact(self, text: str) -> str:
        """Servers and exceptions echo credentials, and this text is stored."""
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return one_line(_URL_LOGIN.sub("", text) if "://" in text else text)

    def thaw(self, handoff: Handoff) -> ThawedMessage:
        """The message for a backend that has no envelope but the message's own lists."""
        try:
            message = thaw(handoff.message)
            message.keep_only(handoff.recipients)
        except Exception as error:
            raise DeliveryRefused(f"The stored message cannot be read. {describe(error)}") from None
        if message.is_altered:
            self.require_unsealed(handoff)
        return message

    @staticmethod
    def require_unsealed(handoff: Handoff) -> None:
        if handoff.message.fields.sealed:
            raise DeliveryRefused("This transport would strip the signature or encryption.")

    @cached_property
    def _secrets(self) -> list[str]:
        found = {*_find_secrets(vars(self.backend)), *_find_secrets(self.provider.options)}
        return sorted(found, key=lambda secret: (-len(secret), secret))

    def _connect(self, deadline: float) -> None:
        self.backend.open()

    def _describe(self, error: Exception) -> str:
        """Why it could not connect."""
        return describe(error)

    def _send(self, handoff: Handoff) -> Outcome:
        raise NotImplementedError


def _find_secrets(settings: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _find_secrets(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_NAME.search(str(name)):
            yield value
