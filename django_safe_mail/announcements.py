"""The log line and the signals that follow a commit."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.dispatch import Signal

from . import signals
from .logs import logger
from .models import EmailAttempt, Recipient, State
from .options import without_options
from .storage import watchdog
from .text import reply_code

if TYPE_CHECKING:
    from .lifecycle.changes import Change

_ON_ENTERING = {
    State.SENT.value: signals.sent,
    State.REFUSED.value: signals.refused,
    State.UNCERTAIN.value: signals.uncertain,
}


def announce_new(attempts: Iterable[EmailAttempt]) -> None:
    for attempt in attempts:
        _log(logging.INFO, attempt, {"event": "created", "state": str(attempt.state)})
        _send(signals.queued, attempt=attempt)


def announce(changes: Iterable[Change]) -> None:
    for change in changes:
        moved = change.after != change.before
        alarming = moved and change.after in (State.UNCERTAIN, State.REFUSED)
        level = logging.WARNING if alarming else logging.INFO
        if logger.isEnabledFor(level):
            _log(level, change.attempt, _facts(change))
        if moved and (signal := _ON_ENTERING.get(change.after)):
            _send(signal, attempt=change.attempt)
        if change.before == State.UNCERTAIN and change.settles:
            _send(signals.settled, attempt=change.attempt)


def announce_recipients(attempt: EmailAttempt, news: Iterable[tuple[Signal, Recipient]]) -> None:
    for signal, recipient in news:
        _send(signal, attempt=attempt, recipient=recipient)


def announce_alert(kind: str, text: str, transport: str = "", ids: Iterable[UUID] = ()) -> None:
    _send(signals.alert, kind=kind, text=text, transport=transport, ids=list(ids))


def _send(signal: Signal, **arguments: object) -> None:
    if signal.receivers:
        with without_options(), watchdog.paused():
            signal.send_robust(EmailAttempt, **arguments)


def _facts(change: Change) -> dict[str, Any]:
    """Only words of our own and numbers: a server's reply can quote an address."""
    facts: dict[str, Any] = {"event": change.kind.value, "was": str(change.before)}
    facts["state"] = str(change.after)
    facts |= {name: change.detail[name] for name in ("verdict", "phase") if name in change.detail}
    if code := reply_code(change.detail.get("reply", "")):
        facts["code"] = code
    timings = change.detail.get("timings", {})
    return facts | {
        f"{name.replace(' ', '_')}_ms": round(s * 1000, 1) for name, s in timings.items()
    }


def _log(level: int, attempt: EmailAttempt, facts: dict[str, Any]) -> None:
    if logger.isEnabledFor(level):
        facts = {
            "id": str(attempt.pk),
            "transport": attempt.handoff_transport or attempt.transport,
            **facts,
        }
        line = " ".join(f"{name}={str(value).replace(' ', '_')}" for name, value in facts.items())
        logger.log(level, "%s", line, extra={"safe_mail": facts})
