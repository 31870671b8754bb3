"""A JSON gateway: an email backend, and the transport that drives it."""

import base64
import time
from collections.abc import Sequence
from email.message import Message
from typing import Any
from uuid import UUID, uuid4

import requests
from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.encoding import force_bytes

from .. import values
from ..conf import TransportConf, get_conf
from ..exceptions import DeliveryRefused, DeliveryUncertain
from ..message.addresses import canonical
from ..message.freeze import freeze
from ..text import describe
from .base import Transport
from .http import Exchange, guard, json_body
from .providers.gateway import Gateway
from .types import Answer, Handoff, Outcome, Verdict


class GatewayBackend(BaseEmailBackend):
    """POSTs each message as JSON. Override `payload` and `read_reply` to suit another API."""

    def __init__(
        self,
        *,
        url: str,
        token: str = "",
        idempotency_window: object = None,
        lookup_url: str = "",
        webhook_secret: str = "",
        fail_silently: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.fail_silently = fail_silently
        self.url = url.strip()
        self.token = token.strip()
        self.lookup_url = lookup_url.strip()
        self.webhook_secret = webhook_secret.strip()
        self.idempotency_window = values.duration(idempotency_window or 0).total_seconds()
        if not self.url.lower().startswith(("http://", "https://")):
            raise ValueError("The gateway's url must begin with https:// or http://.")

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def payload(self, message: Any, correlation_id: UUID) -> dict[str, Any]:
        bodies = [(message.body, f"text/{message.content_subtype}"), *message.alternatives]
        return {
            "id": str(correlation_id),
            "from": message.from_email,
            "to": message.to,
            "cc": message.cc,
            "bcc": message.bcc,
            "reply_to": message.reply_to,
            "subject": message.subject,
            "headers": message.extra_headers,
            "bodies": [{"type": kind, "content": _text(text)} for text, kind in bodies if text],
            "attachments": [_attachment(item) for item in message.attachments],
            "tags": getattr(message, "tags", None) or [],
            "metadata": getattr(message, "metadata", None) or {},
        }

    def read_reply(self, body: Any) -> tuple[str, dict[str, str]]:
        """From the JSON of a 2xx: the gateway's id, and its reason for each rejected address.

        If this raises, the mail is uncertain.
        """
        if not isinstance(body["id"], str | int) or not body["id"]:
            raise ValueError("the reply has no id")
        return str(body["id"]), dict(body.get("rejected") or {})

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Send at once, without the outbox."""
        conf = TransportConf()
        silent = self.fail_silently
        transport = GatewayTransport(conf, self, Gateway(vars(self)))
        self.fail_silently = silent
        sent = 0
        for message in (message for message in email_messages if message.recipients()):
            frozen = freeze(message, attempt_id := uuid4(), get_conf().max_size)
            deadline = time.monotonic() + conf.timeout.total_seconds()
            recipients = tuple(frozen.fields.recipients)
            outcome = transport.send(Handoff(attempt_id, uuid4(), frozen, recipients, deadline))
            if outcome.verdict is Verdict.ACCEPTED:
                sent += 1
            elif outcome.verdict is Verdict.UNKNOWN and not silent:
                raise DeliveryUncertain(outcome.reply)
            elif not silent:
                temporary = outcome.verdict is not Verdict.PERMANENT
                raise DeliveryRefused(outcome.reply, temporary=temporary)
        return sent


class GatewayTransport(Transport):
    backend: GatewayBackend

    @property
    def replay_window(self) -> float | None:
        return self.backend.idempotency_window or None

    def _send(self, handoff: Handoff) -> Outcome:
        self.require_unsealed(handoff)
        message = self.thaw(handoff)
        ours = {"Idempotency-Key": str(handoff.token), "X-Correlation-Id": str(handoff.id)}
        with Exchange(handoff.deadline, ours) as exchange, guard(requests.Session()) as session:
            try:
                payload = self.backend.payload(message, handoff.id)
                response = session.post(self.backend.url, json=payload, auth=self._authorise)
            except Exception as error:
                if exchange.error:
                    return exchange.failure()
                verdict = Verdict.UNKNOWN if exchange.has_left else Verdict.TEMPORARY
                return exchange.outcome(verdict, describe(error))
        outcome = exchange.outcome(self.provider.judge(response, handoff))
        if 200 <= response.status_code < 300:
            self._read_success(json_body(response), handoff, outcome)
        return outcome

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As `auth`, or an entry in ~/.netrc would replace the token.
        request.headers.update(self.backend.headers())
        return request

    def _read_success(self, body: Any, handoff: Handoff, outcome: Outcome) -> None:
        try:
            outcome.provider_id, rejected = self.backend.read_reply(body)
        except Exception:
            return
        reasons = {canonical(address): str(reason) for address, reason in rejected.items()}
        for address in handoff.recipients:
            if (reason := reasons.get(address.lower())) is not None:
                outcome.answers[address] = Answer(Verdict.PERMANENT, reason)
        nobody = len(outcome.answers) == len(handoff.recipients)
        outcome.verdict = Verdict.PERMANENT if nobody else Verdict.ACCEPTED


def _text(content: str | bytes) -> str:
    return content if isinstance(content, str) else content.decode(errors="replace")


def _attachment(item: Any) -> dict[str, Any]:
    if isinstance(item, Message):
        name, kind, content_id = item.get_filename(), item.get_content_type(), item["Content-ID"]
        content = item.as_bytes() if item.is_multipart() else item.get_payload(decode=True)
    else:
        (name, content, kind), content_id = item, None
    return {
        "name": name,
        "type": kind,
        "content": base64.b64encode(force_bytes(content)).decode(),
        "content_id": content_id and str(content_id).strip("<> "),
    }
