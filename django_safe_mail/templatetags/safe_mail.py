"""Times, durations, states and recipients as the admin pages show them."""

from datetime import datetime

from django import template
from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from ..models import EmailAttempt, State

register = template.Library()


@register.filter
def moment(value: datetime | None) -> str:
    if value is None:
        return "—"
    local = timezone.localtime(value)
    return f"{formats.date_format(local)}, {local:%H:%M:%S}"


@register.filter
def span(seconds: float | None) -> str:
    if seconds is None:
        return "—"
    if seconds < 1:
        text, count = _("%(count)s ms"), seconds * 1000
    elif seconds < 120:
        text, count = _("%(count)s s"), seconds
    elif seconds < 7200:
        text, count = _("%(count)s min"), seconds / 60
    else:
        text, count = _("%(count)s h"), seconds / 3600
    places = 1 if count < 10 else 0
    return text % {"count": formats.number_format(round(count, places), places)}


@register.filter
def tone(attempt: EmailAttempt) -> str:
    """The class that colours a mail."""
    return "sm-partly" if _partly_failed(attempt) else f"sm-{attempt.state}"


@register.filter
def badge(attempt: EmailAttempt) -> str:
    words = _("Sent, some failed") if _partly_failed(attempt) else State(attempt.state).label
    return format_html('<span class="sm-state {}">{}</span>', tone(attempt), words)


@register.filter
def addressees(attempt: EmailAttempt) -> str:
    first, *others = attempt.addresses() or ["—"]
    return f"{first} +{len(others)}" if others else first


def _partly_failed(attempt: EmailAttempt) -> bool:
    return attempt.state == State.SENT and attempt.has_failures
