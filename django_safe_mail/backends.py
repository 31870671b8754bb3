import logging
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error as DatabaseError

from .conf import DEFAULT_TRANSPORT, get_conf
from .django_internals import BACKEND_KEYWORDS
from .exceptions import MessageTooLarge
from .logs import log_failure, logger
from .options import current_block, read_option
from .submission import draft, submit
from .transports.direct import send_directly
from .transports.gateway import GatewayBackend
from .transports.types import Verdict

__all__ = ["GatewayBackend", "OutboxBackend"]

_reporting: ContextVar[bool] = ContextVar("safe_mail_reporting", default=False)


class OutboxBackend(BaseEmailBackend):
    """Writes each message to the outbox, in the caller's transaction."""

    is_outbox = True

    def __init__(
        self, fail_silently: bool = False, transport: str | None = None, **kwargs: Any
    ) -> None:
        django_own = {name: kwargs.pop(name) for name in BACKEND_KEYWORDS if name in kwargs}
        if given := sorted(name for name, value in kwargs.items() if value is not None):
            raise ValueError(
                f"The outbox cannot send with {', '.join(given)} given in the call. Put that "
                'account in SAFE_MAIL["TRANSPORTS"], and choose it with '
                "mail_options(transport=...)."
            )
        super().__init__(**django_own)
        self.fail_silently = fail_silently
        self.transport = read_option("transport", transport) or DEFAULT_TRANSPORT

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Returns how many are queued, or were suppressed because they already had been."""
        messages = [message for message in email_messages or () if message.recipients()]
        if _called_by_log_handler():
            return sum(map(self._report_error, messages))
        if not messages:
            return 0
        if not self.fail_silently:
            block = current_block()
            submit([draft(message, block, self.transport) for message in messages], block)
            return len(messages)
        try:
            return self._send_silently(messages)
        except DatabaseError as error:
            log_failure("Queueing mail with fail_silently", error)
            return 0

    def _send_silently(self, messages: list[EmailMessage]) -> int:
        """As Django's SMTP backend does: a bad message raises, and a refusal does not."""
        block, drafts = current_block(), []
        for message in messages:
            try:
                drafts.append(draft(message, block, self.transport))
            except MessageTooLarge as error:
                logger.warning("A mail sent with fail_silently was dropped. %s", error)
        submit(drafts, block, savepoint=True)
        return len(drafts)

    def _report_error(self, message: EmailMessage) -> bool:
        """Error reports skip the outbox: they must outlive a rollback and a dead database."""
        if _reporting.get():
            return False
        token = _reporting.set(True)
        try:
            outcome = send_directly(message, get_conf().transports[self.transport])
            if outcome.verdict is not Verdict.ACCEPTED:
                logger.warning("An error report ended as %s at %s.", outcome.verdict, outcome.phase)
            return outcome.verdict is Verdict.ACCEPTED
        except Exception as error:
            log_failure("Sending an error report", error, logging.WARNING)
            return False
        finally:
            _reporting.reset(token)


def _called_by_log_handler() -> bool:
    """Django's handler passes nothing by which its mail could be told from any other."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "emit" and isinstance(
            frame.f_locals.get("self"), logging.Handler
        ):
            return True
        frame = frame.f_back
    return False
