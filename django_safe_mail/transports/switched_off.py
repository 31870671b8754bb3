"""With the console or dummy backend in the outbox's place, nothing reaches a real server.

Staging and laptops do that to stop mail, and often run on a copy of production's queue.
"""

from typing import Any

import django
from django.conf import settings
from django.core.mail.backends import console, dummy, locmem, smtp
from django.core.mail.backends.base import BaseEmailBackend
from django.utils.module_loading import import_string

from ..conf import TransportConf
from ..django_internals import under_test
from .base import Transport
from .providers import Provider
from .types import Handoff, Outcome, Verdict

SMTP_BACKEND = "django.core.mail.backends.smtp.EmailBackend"

_KEEP_MAIL = (console.EmailBackend, dummy.EmailBackend, locmem.EmailBackend)  # file is a console


class SwitchedOffTransport(Transport):
    """It never connects, so its mail is never claimed and uses no retries."""

    default_connections = 1
    reason = "Mail is switched off: the project's email backend does not send."

    def __init__(self, conf: TransportConf) -> None:
        super().__init__(conf, BaseEmailBackend(), Provider({}))

    def connect(self, deadline: float) -> Outcome:
        return Outcome(Verdict.FAULT, "connect", self.reason)

    def _send(self, handoff: Handoff) -> Outcome:
        return self.connect(handoff.deadline)


def is_switched_off(conf: TransportConf) -> bool:
    """Whether this transport's mail waits. One that is named to keep mail local still works."""
    if under_test():  # Django has replaced the backend, and LIVE_IN_TESTS decides
        return False
    backends = {alias: _class_of(path) for alias, path in _project_backends().items()}
    if any(getattr(backend, "is_outbox", False) for backend in backends.values()):
        return False
    own = _class_of(conf.backend) if conf.backend else backends.get(conf.mailer)
    return sends_nothing(backends.get("default")) and not sends_nothing(own)


def sends_nothing(backend_class: object) -> bool:
    """Whether this is the console, file, locmem or dummy backend, or one made from them."""
    if not isinstance(backend_class, type) or issubclass(backend_class, smtp.EmailBackend):
        return False
    modules = [base.__module__ for base in backend_class.__mro__]
    return "anymail.backends.test" in modules or issubclass(backend_class, _KEEP_MAIL)


def get_mailers() -> dict[str, Any] | None:
    return getattr(settings, "MAILERS", None) if django.VERSION >= (6, 1) else None


def _project_backends() -> dict[str, str]:
    if (entries := get_mailers()) is not None:
        return {alias: entry.get("BACKEND", SMTP_BACKEND) for alias, entry in entries.items()}
    return {"default": settings.EMAIL_BACKEND}


def _class_of(path: str) -> object:
    try:
        return import_string(path)
    except ImportError:
        return None
