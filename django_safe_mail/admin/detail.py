"""One mail's page."""

from datetime import datetime
from uuid import UUID

from django.apps import apps
from django.contrib.admin.utils import quote
from django.http import HttpRequest, HttpResponse
from django.urls import NoReverseMatch, reverse
from django.utils.text import capfirst

from ..conf import get_conf
from ..lifecycle.history import History
from ..models import EmailAttempt, State, Status
from ..storage.databases import home
from .choices import CHOICES, may_have_gone
from .confirming import token
from .page import DECIDE, READ, Page, find_or_404
from .privacy import is_sensitive, label
from .routes import Routes
from .sentences import sentence
from .timeline import timeline


class MailPage(Page):
    def get(self, request: HttpRequest, attempt_id: UUID) -> HttpResponse:
        mail = find_or_404(attempt_id)
        history, routes, recipients = History([mail]), Routes(), mail.recipients
        choices = CHOICES if request.user.has_perm(DECIDE) else {}
        objections = {name: c.objection(mail, history, routes) for name, c in choices.items()}
        sensitive = is_sensitive(mail)
        readable = mail.has_content and mail.is_rendered and not sensitive
        model_admin = self.site.get_model_admin(EmailAttempt)
        by_server = any(r.status == Status.ACCEPTED and not r.marked_sent for r in recipients)
        return self.render(
            "mail",
            label(mail),
            mail=mail,
            token=token(mail, history.view(mail)),
            sensitive=sensitive,
            other_database=mail.database != home(),
            sentence=sentence(mail, history, routes),
            hold=routes.way_out(mail).hold if mail.state == State.QUEUED else None,
            choices={name: c.label for name, c in choices.items() if not objections[name]},
            why_no_resend=_why_no_resend(mail, history, objections),
            may_read=readable and request.user.has_perm(READ),
            may_delete=model_admin.has_delete_permission(request, mail),
            recipients=[(r, Status(r.status).label) for r in recipients],
            accepted_at=mail.accepted_at if by_server else None,
            delivered_at=min((r.delivered_at for r in recipients if r.delivered_at), default=None),
            provider_ids=sorted({r.provider_id for r in recipients} - {""}),
            timeline=timeline(mail),
            erased_at=_erased_at(mail),
            successor=mail.find_successor(),
            about_name=_about_name(mail),
            about_url=self._about_url(mail),
        )

    def _about_url(self, attempt: EmailAttempt) -> str:
        """Nothing, unless it leads to a page that this reviewer can open."""
        view = f"{self.site.name}:{attempt.about_type.replace('.', '_')}_change"
        try:
            address = reverse(view, args=[quote(str(attempt.about_id))])
        except NoReverseMatch:
            return ""
        model_admin = self.site.get_model_admin(apps.get_model(attempt.about_type))
        found = model_admin.get_object(self.request, str(attempt.about_id))
        may_open = found and model_admin.has_view_or_change_permission(self.request, found)
        return address if may_open else ""


def _why_no_resend(
    mail: EmailAttempt, history: History, objections: dict[str, str | None]
) -> str | None:
    """Where a reviewer would look for that button."""
    if history.was_resent(mail):
        return None
    if may_have_gone(mail):
        return objections.get("resend")
    has_failed = mail.has_failures and mail.settled_at and mail.state != State.CANCELLED
    return objections.get("send-again") if has_failed else None


def _about_name(attempt: EmailAttempt) -> str:
    """Not the object's own `str()`, which this reviewer may have no right to see."""
    try:
        kind = capfirst(apps.get_model(attempt.about_type)._meta.verbose_name)
    except LookupError, ValueError:
        kind = attempt.about_type
    return f"{kind} {attempt.about_id}"


def _erased_at(attempt: EmailAttempt) -> datetime | None:
    conf = get_conf()
    kept_for = min(conf.keep_content, conf.keep_history)
    return attempt.settled_at + kept_for if attempt.settled_at else None
