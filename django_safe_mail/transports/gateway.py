"""The email backend for a JSON gateway."""

import time
from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend

from .. import values
from ..conf import TransportConf, get_conf
from ..exceptions import DeliveryRefused, DeliveryUncertain
from ..message.freeze import freeze
from .gateway_format import write_message
from .gateway_transport import GatewayTransport
from .providers.gateway import Gateway
from .types import Handoff, Verdict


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
        return write_message(message, correlation_id)

    def read_reply(self, body: Any) -> tuple[str, dict[str, str]]:
        """From the JSON of a 2xx: the gateway's id, and its reason for each rejected address.

        If this raises, the mail is uncertain.
        """
        if not isinstance(body["id"], str | int) or not body["id"]:
            raise ValueError("the reply has no id")
        return str(body["id"]), dict(body.get("rejected") or {})

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Send at once, without the outbox."""
        conf = TransportConf(keep_alive=False)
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
