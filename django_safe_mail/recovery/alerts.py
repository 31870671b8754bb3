"""One digest for ADMINS, sent outside the outbox. A fact counts as told once a server has it."""

import logging
from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import Q
from django.urls import NoReverseMatch, reverse

from ..conf import DEFAULT_TRANSPORT, get_conf
from ..logs import log_failure, logger
from ..models import EmailAttempt
from ..storage import clock
from ..storage.databases import all_databases
from ..transports.direct import send_directly
from ..transports.types import Verdict
from ..worker import transport_state
from ..worker.limits import Lease
from .status import TransportStatus, get_health

_NEW, _STILL_OPEN = 1, 2
_FAILING_FOR = timedelta(minutes=5)
_TIME_FOR_FIRST_INQUIRY = timedelta(minutes=5)
_REMIND_AFTER = timedelta(days=1)
_MOST_LINKS = 20
_HEADINGS = {
    _NEW: "newly uncertain: it may or may not have gone out, and will not be resent blindly",
    _STILL_OPEN: "still uncertain, and only a person can settle it now",
}

Doubts = dict[tuple[int, str], list[UUID]]


def alert_admins() -> None:
    if not settings.ADMINS:
        return
    lease = Lease(DEFAULT_TRANSPORT, "alert", seconds=120)
    lease.take()
    if lease.is_held:
        try:
            _alert()
        finally:
            lease.release()


def _alert() -> None:
    doubts = dict(_untold_doubts())
    transports = get_health().transports
    troubles = {status.name: dict(_troubles(status)) for status in transports}
    told = {name: transport_state.read(name).alerted for name in troubles}
    lines = [
        text
        for name, found in troubles.items()
        for kind, text in found.items()
        if kind not in told[name]
    ]
    delivered = bool(doubts or lines) and _send(_digest(doubts, lines), transports)
    if delivered:
        for (level, database), ids in doubts.items():
            for start in range(0, len(ids), 500):
                mails = EmailAttempt.objects.using(database).filter(pk__in=ids[start : start + 500])
                mails.update(alerts=level)
    for name, found in troubles.items():
        # A trouble that has ended is forgotten, so that its return is news again.
        if (known := [kind for kind in found if delivered or kind in told[name]]) != told[name]:
            transport_state.set_fields(name, alerted=known)


def _untold_doubts() -> Iterator[tuple[tuple[int, str], list[UUID]]]:
    now = clock.now()
    # Doubt that the first replay or look-up settles is nobody's business.
    asked = (
        Q(provider_checks__gt=0)
        | Q(check_at=None)
        | Q(doubted_at__lte=now - _TIME_FOR_FIRST_INQUIRY)
    )
    spent = Q(check_at=None) & (Q(provider_checks__gt=0) | Q(doubted_at__lte=now - _REMIND_AFTER))
    for database in all_databases():
        uncertain = EmailAttempt.objects.using(database).uncertain().order_by("created_at")
        for level, mails in [
            (_NEW, uncertain.filter(asked, alerts=0)),
            (_STILL_OPEN, uncertain.filter(spent, alerts=_NEW)),
        ]:
            if ids := list(mails.values_list("pk", flat=True)):
                yield (level, database), ids


def _troubles(status: TransportStatus) -> Iterator[tuple[str, str]]:
    name, since = status.name, status.failing_since
    if since and status.failures > 1 and clock.now() - since >= _FAILING_FOR:
        when = f"{since:%Y-%m-%d %H:%M} UTC"
        yield (
            "failing",
            f"The transport {name!r} has been failing since {when}: {status.last_error}",
        )
    if status.overdue:
        why = (
            " It is paused."
            if status.paused
            else ""
            if status.configured
            else " It is not in settings."
        )
        minutes = round(status.waited_seconds / 60)
        yield "backlog", f"{status.due} due on {name!r}, the oldest for {minutes} minutes.{why}"


def _digest(doubts: Doubts, lines: list[str]) -> EmailMessage:
    sections = []
    for (level, _), ids in doubts.items():
        links = [
            _link("emailattempt_change", attempt_id) or str(attempt_id)
            for attempt_id in ids[:_MOST_LINKS]
        ]
        if len(ids) > _MOST_LINKS:
            links.append(f"and {len(ids) - _MOST_LINKS} more")
        sections.append("\n  ".join([f"{len(ids)} {_HEADINGS[level]}:", *links]))
    if overview := _link("emailattempt_overview"):
        lines = [*lines, f"Overview: {overview}"]
    admins = [admin if isinstance(admin, str) else admin[1] for admin in settings.ADMINS]
    subject = f"{settings.EMAIL_SUBJECT_PREFIX}Outgoing email needs attention"
    return EmailMessage(
        subject, "\n\n".join(sections + lines) + "\n", settings.SERVER_EMAIL, admins
    )


def _send(digest: EmailMessage, transports: list[TransportStatus]) -> bool:
    """By the first transport that takes it, since the trouble may be a transport."""
    usable = [status for status in transports if status.configured]
    usable.sort(
        key=lambda status: (status.paused, status.failures, status.name != DEFAULT_TRANSPORT)
    )
    for status in usable:
        try:
            outcome = send_directly(digest, get_conf().transports[status.name])
        except Exception as error:
            log_failure("Sending an alert", error, logging.WARNING)
            continue
        # One in doubt counts as told, or a server that never answers would get one a minute.
        if outcome.verdict in (Verdict.ACCEPTED, Verdict.UNKNOWN):
            return True
        logger.warning("An alert ended as %s on %s, and is kept.", outcome.verdict, status.name)
    return False


def _link(view: str, *arguments: object) -> str:
    try:
        return _site_url() + reverse(f"admin:django_safe_mail_{view}", args=arguments)
    except (NoReverseMatch, AttributeError):  # no admin, or no ROOT_URLCONF at all
        return ""


def _site_url() -> str:
    hosts = [f"https://{host.lstrip('.')}" for host in settings.ALLOWED_HOSTS]
    candidates = [get_conf().site_url, *settings.CSRF_TRUSTED_ORIGINS, *hosts]
    return next((url.rstrip("/") for url in candidates if url and "*" not in url), "")
