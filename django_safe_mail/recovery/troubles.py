"""What is wrong with the outbox, in words. Uncertain mail is told of separately, in `alerts`."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from ..storage import clock
from ..text import reply_code
from .health import Health, TransportStatus

_LASTING = timedelta(minutes=5)


class Trouble(NamedTuple):
    kind: str
    summary: str
    """Only words of our own, so that it can be logged."""
    transport: str = ""
    detail: str = ""
    which: str = ""
    """Tells two of one kind apart."""
    is_lasting: bool = True
    """Otherwise it may still pass by itself, and nobody is alerted yet."""
    is_consequence: bool = False
    """Of another trouble, whose ERROR in the log covers both."""

    @property
    def key(self) -> str:
        return f"{self.kind} {self.which}".strip()

    @property
    def text(self) -> str:
        return f"{self.summary} {self.detail}".strip()


def find_troubles(health: Health) -> list[Trouble]:
    found = [*_of_transport(status) for status in health.transports]
    if health.foreign:
        summary = (
            f"{health.foreign} queued in another database, and held. If this is now the only "
            "copy, run `manage.py reconcile_emails --moved`. After restoring a backup, run "
            "`manage.py reconcile_emails --restored`."
        )
        found.append(Trouble("foreign", summary))
    for alias in health.databases_down:
        summary = f"The database {alias!r} does not answer, so its mail waits."
        found.append(Trouble("database", summary, which=alias))
    return found


def _of_transport(status: TransportStatus) -> Iterator[Trouble]:
    name = status.name
    if status.failing and status.failing_since:
        subject = f"The transport {name!r} has been failing"
        yield _outage(status, "failing", subject, status.failing_since, status.last_error)
    else:
        for sender in status.held_senders:
            subject = f"A sender on {name!r} has been refused"
            held = _outage(status, "sender", subject, sender.since, sender.last_error)
            detail = f"Its domain is {sender.domain or 'missing'}. {held.detail}"
            yield held._replace(detail=detail, which=sender.since.isoformat())
    if status.overdue:
        minutes = round(status.waited_seconds / 60)
        summary = f"{status.due} due on {name!r}, and its oldest mail has waited {minutes} minutes."
        if status.paused:
            summary += " It is paused."
        elif not status.configured:
            summary += " It is not in settings."
        yield Trouble("backlog", summary, name, is_consequence=bool(status.failures))
    if count := status.unsent_in_a_row:
        yield Trouble(
            "unsent", f"The last {count} mails on {name!r} were refused or expired.", name
        )


def _outage(status: TransportStatus, kind: str, what: str, since: datetime, reply: str) -> Trouble:
    code = f", with code {number}" if (number := reply_code(reply)) else ""
    way_out = f" Its mail goes by {status.fallback!r}." if status.fallback else ""
    # One failed try may have been a blip. Behind a fallback, no second may come for hours.
    is_confirmed = status.failures > 1 or status.overdue or bool(status.fallback)
    return Trouble(
        kind,
        f"{what} since {since:%Y-%m-%d %H:%M} UTC{code}.{way_out}",
        status.name,
        f"Last reply: {reply}",
        is_lasting=is_confirmed and clock.now() - since >= _LASTING,
    )
