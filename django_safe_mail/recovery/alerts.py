"""Each fact is announced once, by signal and log, and is then owed to ADMINS in a digest.

The digest is sent outside the outbox. A fact stays owed until a server has taken it.
"""

import logging
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.mail import EmailMessage
from django.db.models import Q, QuerySet
from django.urls import NoReverseMatch, reverse

from ..announcements import announce_alert
from ..conf import DEFAULT_TRANSPORT, get_conf
from ..logs import log_failure, logger, report
from ..models import EmailAttempt, State, TransportState
from ..storage import clock, origin
from ..storage.databases import home, in_each
from ..transports.direct import send_directly
from ..transports.types import Verdict
from ..worker import transport_state
from ..worker.limits import Lease
from .health import Health, TransportStatus, get_health
from .troubles import Trouble, find_troubles

# `EmailAttempt.alerts` is one of these levels, and is negative while the digest is owed.
_NEW, _STILL_OPEN = 1, 2
_KINDS = {_NEW: "uncertain", _STILL_OPEN: "still_uncertain"}
_HEADINGS = {
    _NEW: "newly uncertain: it may or may not have gone out, and will not be resent blindly",
    _STILL_OPEN: "still uncertain, and only a person can settle it now",
}
# `TransportState.alerted` has each trouble's key, with this prefix while the digest is owed.
_OWED = "owed "

_TIME_FOR_FIRST_CHECK = timedelta(minutes=5)
_REMIND_AFTER = timedelta(days=1)
_MOST_LINKS = 20
_MOST_IDS = 1000


class _Doubts(NamedTuple):
    level: int
    database: str
    total: int
    ids: list[UUID]

    @property
    def text(self) -> str:
        links = [_link("emailattempt_change", pk) or str(pk) for pk in self.ids[:_MOST_LINKS]]
        if self.total > len(links):
            links.append(f"and {self.total - len(links)} more")
        return "\n  ".join([f"{self.total} {_HEADINGS[self.level]}:", *links])


def alert_admins() -> None:
    lease = Lease(DEFAULT_TRANSPORT, "alert", seconds=120)
    lease.take()
    if lease.is_held:
        try:
            health = get_health()
            in_each(_announce_doubts, skip=health.databases_down)
            owed = _announce_troubles(health)
            if settings.ADMINS:
                _mail_digest(health, owed)
        finally:
            lease.release()


def _announce_doubts(database: str) -> None:
    now, uncertain = clock.now(), origin.local(database).filter(state=State.UNCERTAIN)
    # Doubt that the first replay or look-up settles is nobody's business.
    asked = (
        Q(provider_checks__gt=0) | Q(check_at=None) | Q(doubted_at__lte=now - _TIME_FOR_FIRST_CHECK)
    )
    spent = Q(check_at=None) & (Q(provider_checks__gt=0) | Q(doubted_at__lte=now - _REMIND_AFTER))
    # In this order, or one sweep would tell of a mail twice.
    for level, mails in [
        (_STILL_OPEN, uncertain.filter(spent, alerts__in=[_NEW, -_NEW])),
        (_NEW, uncertain.filter(asked, alerts=0)),
    ]:
        if (ids := _first_ids(mails)) and (total := mails.update(alerts=-level)):
            announce_alert(_KINDS[level], _Doubts(level, database, total, ids).text, ids=ids)


def _announce_troubles(health: Health) -> list[Trouble]:
    """Returns those that the digest owes."""
    alerted = dict(TransportState.objects.using(home()).values_list("name", "alerted"))
    troubles, owed = find_troubles(health), []
    for name in alerted.keys() | {_keeper(trouble) for trouble in troubles}:
        # A trouble that has ended is forgotten, so that its return is news again.
        known, kept = alerted.get(name, []), []
        for trouble in (trouble for trouble in troubles if _keeper(trouble) == name):
            if trouble.key in known:
                kept.append(trouble.key)
            elif (was_announced := _OWED + trouble.key in known) or trouble.is_lasting:
                if not was_announced:
                    _announce(trouble)
                kept.append(_OWED + trouble.key)
                owed.append(trouble)
        if kept != known:
            transport_state.set_fields(name, alerted=kept)
    return sorted(owed)


def _keeper(trouble: Trouble) -> str:
    """The transport whose row remembers it."""
    return trouble.transport or DEFAULT_TRANSPORT


def _announce(trouble: Trouble) -> None:
    if not trouble.is_consequence:
        facts = {"transport": trouble.transport, "event": "alert", "kind": trouble.kind}
        report(logging.ERROR, trouble.summary, None, **facts)
    announce_alert(trouble.kind, trouble.text, trouble.transport)


def _mail_digest(health: Health, troubles: list[Trouble]) -> None:
    found = in_each(lambda database: list(_owed_doubts(database)), skip=health.databases_down)
    doubts = [*of_database for of_database in found]
    sections = [each.text for each in doubts] + [trouble.text for trouble in troubles]
    if not sections or not _send(_digest(sections), health.transports):
        return
    for each in doubts:
        _owed(each.database, each.level).update(alerts=each.level)
    for name in {_keeper(trouble) for trouble in troubles}:
        transport_state.update(name, _nothing_owed)


def _nothing_owed(state: TransportState) -> dict[str, list[str]]:
    return {"alerted": [key.removeprefix(_OWED) for key in state.alerted]}


def _owed(database: str, level: int) -> QuerySet[EmailAttempt]:
    return EmailAttempt.objects.using(database).uncertain().filter(alerts=-level)


def _owed_doubts(database: str) -> Iterator[_Doubts]:
    for level in _HEADINGS:
        if ids := _first_ids(mails := _owed(database, level)):
            yield _Doubts(level, database, mails.count(), ids)


def _first_ids(mails: QuerySet[EmailAttempt]) -> list[UUID]:
    return list(mails.order_by("created_at").values_list("pk", flat=True)[:_MOST_IDS])


def _digest(sections: list[str]) -> EmailMessage:
    if overview := _link("emailattempt_overview"):
        sections = [*sections, f"Overview: {overview}"]
    admins = [admin if isinstance(admin, str) else admin[1] for admin in settings.ADMINS]
    subject = f"{settings.EMAIL_SUBJECT_PREFIX}Outgoing email needs attention"
    return EmailMessage(subject, "\n\n".join(sections) + "\n", settings.SERVER_EMAIL, admins)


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
        if (outcome.verdict, outcome.phase) == (Verdict.PERMANENT, "start"):
            return True  # the staging guard keeps it from ADMINS, on any transport and any day
        logger.warning("An alert ended as %s on %s, and is kept.", outcome.verdict, status.name)
    return False


def _link(view: str, *arguments: object) -> str:
    try:
        return _site_url() + reverse(f"admin:django_safe_mail_{view}", args=arguments)
    except NoReverseMatch, AttributeError, ImproperlyConfigured:  # no admin, or no ROOT_URLCONF
        return ""


def _site_url() -> str:
    hosts = [f"https://{host.lstrip('.')}" for host in settings.ALLOWED_HOSTS]
    candidates = [get_conf().site_url, *settings.CSRF_TRUSTED_ORIGINS, *hosts]
    return next((url.rstrip("/") for url in candidates if url and "*" not in url), "")
