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
from .logs import log_failure, logger
from .message.extras import has_recipients
from .options import read_option
from .submission import queue_messages
from .transports.direct import send_directly
from .transports.factory import make_backend
from .transports.gateway import GatewayBackend
from .transports.types import Verdict

__all__ = ["GatewayBackend", "OutboxBackend"]

_HOW_TO_CONNECT = frozenset({"timeout", "use_ssl", "use_tls"})
"""They choose no account. The worker connects as its transport's settings say."""

_reporting: ContextVar[bool] = ContextVar("safe_mail_reporting", default=False)


class OutboxBackend(BaseEmailBackend):
    """Writes each message to the outbox, in the caller's transaction."""

    is_outbox = True

    def __init__(
        self, fail_silently: bool = False, transport: str | None = None, **kwargs: Any
    ) -> None:
        django_own = {name: kwargs.pop(name) for name in BACKEND_KEYWORDS if name in kwargs}
        super().__init__(**django_own)
        self.fail_silently = fail_silently
        self.transport = read_option("transport", transport) or DEFAULT_TRANSPORT
        if others := _not_the_transports(kwargs, self.transport):
            raise ValueError(
                f"The outbox cannot send with {', '.join(others)} given in the call. Put that "
                'account in SAFE_MAIL["TRANSPORTS"], and choose it with '
                "mail_options(transport=...)."
            )

    def send_messages(self, email_messages: Sequence[EmailMessage]) -> int:
        """Returns how many are queued, or were suppressed because they already had been."""
        messages = [message for message in email_messages or () if has_recipients(message)]
        if _called_by_log_handler():
            return sum(map(self._report_error, messages))
        try:
            return (
                queue_messages(messages, self.transport, silently=self.fail_silently)
                if messages
                else 0
            )
        except DatabaseError as error:
            if not self.fail_silently:
                raise
            log_failure("Queueing mail with fail_silently", error)
            return 0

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


def _not_the_transports(arguments: dict[str, Any], transport: str) -> list[str]:
    """Code often repeats the project's own settings, as in `auth_user=settings.EMAIL_HOST_USER`."""
    given = {k: v for k, v in arguments.items() if k not in _HOW_TO_CONNECT and v not in (None, "")}
    backend = make_backend(get_conf().transports[transport]) if given else None
    return sorted(name for name in given if str(getattr(backend, name, None)) != str(given[name]))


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
