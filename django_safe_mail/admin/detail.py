"""One mail's page."""

from datetime import datetime
from uuid import UUID

from django.apps import apps
from django.contrib.admin.utils import quote
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.utils.text import capfirst

from ..conf import get_conf
from ..models import EmailAttempt, Status
from .choices import CHOICES
from .page import DECIDE, READ, Page, find_or_404
from .privacy import is_sensitive, label
from .sentences import sentence
from .timeline import timeline


class MailPage(Page):
    def get(self, request: HttpRequest, attempt_id: UUID) -> HttpResponse:
        attempt = find_or_404(attempt_id)
        successor = attempt.find_successor()
        choices = CHOICES if request.user.has_perm(DECIDE) else {}
        sensitive = is_sensitive(attempt)
        readable = attempt.has_content and attempt.is_rendered and not sensitive
        model_admin = self.site.get_model_admin(EmailAttempt)
        return self.render(
            "mail",
            label(attempt),
            mail=attempt,
            sensitive=sensitive,
            sentence=sentence(attempt, resent=successor is not None),
            choices={name: c.label for name, c in choices.items() if not c.objection(attempt)},
            may_read=readable and request.user.has_perm(READ),
            may_delete=model_admin.has_delete_permission(request, attempt),
            recipients=[(r, Status(r.status).label) for r in attempt.recipients],
            delivered_at=min(
                (r.delivered_at for r in attempt.recipients if r.delivered_at), default=None
            ),
            provider_ids=sorted({r.provider_id for r in attempt.recipients} - {""}),
            timeline=timeline(attempt),
            erased_at=_erased_at(attempt),
            successor=successor,
            about_name=_about_name(attempt),
            about_url=self._about_url(attempt),
        )

    def _about_url(self, attempt: EmailAttempt) -> str:
        view = f"{self.site.name}:{attempt.about_type.replace('.', '_')}_change"
        try:
            return reverse(view, args=[quote(str(attempt.about_id))])
        except NoReverseMatch:
            return ""


def _about_name(attempt: EmailAttempt) -> str:
    """Not the object's own `str()`, which this reviewer may have no right to see."""
    try:
        kind = capfirst(apps.get_model(attempt.about_type)._meta.verbose_name)
    except (LookupError, ValueError):
        kind = attempt.about_type
    return f"{kind} {attempt.about_id}"


def _erased_at(attempt: EmailAttempt) -> datetime | None:
    conf = get_conf()
    kept_for = min(conf.keep_content, conf.keep_history)
    return attempt.settled_at + kept_for if attempt.settled_at else None
