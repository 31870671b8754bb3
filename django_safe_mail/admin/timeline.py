"""A mail's history, in a reviewer's words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.utils.translation import gettext_lazy as _

from ..models import EmailAttempt, Event, EventKind
from .privacy import is_sensitive

_MOST_EVENTS = 200

_WORDS: dict[str, dict[Any, Any]] = {
    "verdict": {
        "accepted": _("The server took it."),
        "unknown": _("No clear answer came back."),
        "permanent": _("Refused for good."),
        "temporary": _("Refused for now."),
        "unexplained": _("Refused, for a reason that may not lie in this email."),
        "busy": _("The server was busy, and nothing was sent."),
        "fault": _("The server could not be used, and nothing was sent."),
        "not started": _("It was never started."),
    },
    "result": {
        "found": _("The provider has it."),
        "not found": _("Not found, which does not prove that it was not sent."),
        "failed": _("The look-up failed."),
    },
    "fate": {
        "accepted": _("The provider has it."),
        "delivered": _("Delivered."),
        "bounced": _("Bounced."),
        "rejected": _("The provider turned it down."),
        "unsubscribed": _("Unsubscribed."),
        "complained": _("Reported as spam."),
    },
    "opened": {"preview": _("Opened the preview."), "eml": _("Downloaded the .eml file.")},
    "content_differed": {True: _("Its content was different.")},
}
# In the order in which they happen.
_PHASES = {
    "start": _("starting"),
    "prepare": _("preparing"),
    "connect": _("connecting"),
    "tls": _("securing the connection"),
    "mail": _("naming the sender"),
    "rcpt": _("naming the recipients"),
    "data": _("offering the content"),
    "upload": _("uploading"),
    "send": _("sending"),
    "first byte": _("awaiting the answer"),
    "reply": _("awaiting the answer"),
}


class Timeline(NamedTuple):
    entries: list[dict[str, Any]]
    is_cut: bool


def timeline(attempt: EmailAttempt) -> Timeline:
    latest = list(attempt.events.using(attempt.database).order_by("-pk")[: _MOST_EVENTS + 1])
    entries = [_entry(event, attempt) for event in reversed(latest[:_MOST_EVENTS])]
    return Timeline(entries, is_cut=len(latest) > _MOST_EVENTS)


def _entry(event: Event, attempt: EmailAttempt) -> dict[str, Any]:
    detail = event.detail
    went_wrong = detail.get("verdict") != "accepted"
    return {
        "event": event,
        "title": EventKind(event.kind).label,
        "words": list(_words(detail, attempt)),
        "phase": _PHASES.get(detail.get("phase")) if went_wrong else None,
        "replies": _replies(detail),
        "timings": _timings(detail.get("timings", {})),
    }


def _words(detail: dict[str, Any], attempt: EmailAttempt) -> Iterator[Any]:
    yield from (words[detail[name]] for name, words in _WORDS.items() if detail.get(name) in words)
    if "moved_to" in detail:
        yield _("From “%(moved_from)s” to “%(moved_to)s”.") % detail
    if (number := detail.get("attachment")) is not None:
        files = [] if is_sensitive(attempt) else attempt.attachments[number:]
        name = (files and files[0]["name"]) or number + 1
        yield _("Downloaded the attachment %(name)s.") % {"name": name}


def _timings(seconds: dict[str, float]) -> list[tuple[Any, float]]:
    steps = [(words, seconds[name]) for name, words in _PHASES.items() if seconds.get(name)]
    # The recorded total leaves out a connection that was opened ahead of the claim.
    total = max(seconds.get("total", 0), sum(length for _words, length in steps))
    return [*steps, (_("in all"), total)] if total else []


def _replies(detail: dict[str, Any]) -> list[str]:
    """Each reply once, after the addresses that it was about."""
    addresses_by_reply: dict[str, list[str]] = {detail.get("reply", ""): []}
    for address, reply in detail.get("refusals", {}).items():
        addresses_by_reply.setdefault(reply, []).append(address)
    return [
        f"{', '.join(addresses)}: {reply}" if addresses else reply
        for reply, addresses in addresses_by_reply.items()
        if reply
    ]
