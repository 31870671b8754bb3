from collections.abc import Callable
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from typing import Any, Self
from unittest import mock

import django
from django.conf import settings
from django.db import connections
from django.test import TestCase, override_settings

from ..conf import get_conf
from ..recovery.reconcile import steps
from ..runners import wake
from ..storage import clock
from ..values import duration
from ..worker.loop import Worker
from .provider import FakeProvider
from .script import Arrival, ScriptedServer

_BACKEND = "django_safe_mail.backends.OutboxBackend"


class Outbox(ExitStack):
    """Inside its `with` block, mail goes through the real outbox to a fake server.

    Your purposes and retries stay in force, every transport leads to `server`, and nothing
    moves until you call `deliver()` or `reconcile()`. `transport` takes a transport's settings.
    """

    def __init__(self, server: ScriptedServer | None = None, **transport: Any) -> None:
        super().__init__()
        self.server = server or FakeProvider()
        self._transport = {"TIMEOUT": 2, "LIVE_IN_TESTS": True} | transport
        self._ahead = 0.0

    def __enter__(self) -> Self:
        names = get_conf().transports  # first, so that bad settings leave no server running
        self.enter_context(self.server)
        entry = self.server.transport() | self._transport
        transports = {"TRANSPORTS": dict.fromkeys(names, entry)}
        safe_mail = getattr(settings, "SAFE_MAIL", {}) | transports
        self.enter_context(override_settings(SAFE_MAIL=safe_mail, **outbox_as_backend()))
        self.enter_context(mock.patch.object(wake, "get_runner", return_value=None))
        self.enter_context(mock.patch.object(clock, "seconds", partial(self._now, clock.seconds)))
        return self

    @property
    def inbox(self) -> list[Arrival]:
        """What the server accepted."""
        return self.server.inbox

    def deliver(self) -> None:
        """Do a worker's job: build and send the mail that is due."""
        _run(_deliver)

    def reconcile(self) -> None:
        """Do all that `reconcile_emails` does: sweep, ask the provider, alert, deliver, prune."""
        for step in steps(deliver=_deliver).values():
            _run(step)

    def advance(self, by: float | timedelta) -> None:
        """Move the outbox's clock ahead, to reach a retry, an expiry or a `send_at`."""
        self._ahead += duration(by).total_seconds()

    def _now(self, real_clock: Callable[[], float]) -> float:
        return real_clock() + self._ahead


def outbox_as_backend() -> dict[str, Any]:
    """The settings that put the outbox back, since Django's test environment replaces it."""
    if django.VERSION >= (6, 1) and (mailers := getattr(settings, "MAILERS", None)):
        return {"MAILERS": {alias: {"BACKEND": _BACKEND} for alias in mailers}}
    return {"EMAIL_BACKEND": _BACKEND}


def _deliver() -> None:
    Worker(inline=True).run()


def _run(step: Callable[[], object]) -> None:
    """A TestCase never commits, and our signals wait for a commit."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                hooks = TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True)
                stack.enter_context(hooks)
        step()
