"""One mail's page."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.contrib.admin.utils import quote
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext_lazy as _

from ..conf import get_conf
from ..models import EmailAttempt, Event, EventKind, Status
from .deciding import CHOICES
from .page import DECIDE, READ, Page, find_or_404, label
from .sentences import sentence

_MOST_EVENTS = 200

# The codes that events hold, in a reviewer's words.
_WORDS = {
    "verdict": {
        "accepted": _("The server took it."),
        "unknown": _("No clear answer came back."),
        "permanent": _("Refused for good."),
        "temporary": _("Refused for now."),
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
        "complained": _("Reported as spam."),
    },
    "content_differed": {True: _("Its content was different.")},
}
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
    "total": _("in all"),
}


class MailPage(Page):
    def get(self, request: HttpRequest, attempt_id: UUID) -> HttpResponse:
        attempt = find_or_404(attempt_id)
        successor = attempt.find_successor()
        choices = CHOICES if request.user.has_perm(DECIDE) else {}
        events = list(attempt.events.using(attempt.database).order_by("-pk")[:_MOST_EVENTS])
        readable = attempt.has_content and attempt.is_rendered and not attempt.sensitive
        return self.render(
            "mail",
            label(attempt),
            mail=attempt,
            sentence=sentence(attempt, resent=successor is not None),
            choices={name: c.label for name, c in choices.items() if not c.objection(attempt)},
            may_read=readable and request.user.has_perm(READ),
            may_delete=self.site.get_model_admin(EmailAttempt).has_delete_permission(
                request, attempt
            ),
            recipients=[(r, Status(r.status).label) for r in attempt.recipients],
            delivered_at=min(
                (r.delivered_at for r in attempt.recipients if r.delivered_at), default=None
            ),
            provider_ids=sorted({r.provider_id for r in attempt.recipients} - {""}),
            timeline=[_entry(event) for event in reversed(events)],
            timeline_is_cut=len(events) == _MOST_EVENTS,
            erased_at=_erased_at(attempt),
            successor=successor,
            about_url=self._about_url(attempt),
        )

    def _about_url(self, attempt: EmailAttempt) -> str:
        view = f"{self.site.name}:{attempt.about_type.replace('.', '_')}_change"
        try:
            return reverse(view, args=[quote(str(attempt.about_id))])
        except NoReverseMatch:
            return ""


def _erased_at(attempt: EmailAttempt) -> datetime | None:
    conf = get_conf()
    kept_for = min(conf.keep_content, conf.keep_history)
    return attempt.settled_at + kept_for if attempt.settled_at else None


def _entry(event: Event) -> dict[str, Any]:
    detail = event.detail
    said = (words.get(detail.get(name)) for name, words in _WORDS.items())  # type: ignore[attr-defined]
    timings = detail.get("timings", {}).items()
    return {
        "event": event,
        "title": EventKind(event.kind).label,
        "words": [*filter(None, said)],
        "phase": _PHASES.get(detail.get("phase")),
        "refusals": list(detail.get("refusals", {}).items()),
        "timings": [(_PHASES.get(name, name), seconds) for name, seconds in timings if seconds],
    }
