"""Times, durations, states and recipients as the admin pages show them."""

from collections.abc import Sequence
from datetime import datetime

from django import template
from django.utils import formats, timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from ..models import EmailAttempt, State, Status

register = template.Library()


@register.filter
def moment(value: datetime | None) -> str:
    if value is None:
        return "—"
    local = timezone.localtime(value)
    return f"{formats.date_format(local)}, {local:%H:%M:%S %Z}"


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
    return f"sm-{_condition(attempt)[0]}"


def state_words(attempt: EmailAttempt) -> str:
    return _condition(attempt)[1]


@register.filter
def badge(attempt: EmailAttempt) -> str:
    state = format_html('<span class="sm-state {}">{}</span>', tone(attempt), state_words(attempt))
    if attempt.is_resend:
        return format_html('{} <span class="sm-state sm-resend">{}</span>', state, _("A resend"))
    return state


@register.filter
def addressees(addresses: Sequence[str]) -> str:
    first, *others = addresses or ["—"]
    return f"{first} +{len(others)}" if others else first


def _condition(attempt: EmailAttempt) -> tuple[str, str]:
    """A plain green "Sent" is only for mail that a server took for everyone."""
    if attempt.state == State.SENT:
        if attempt.addresses(Status.UNKNOWN):
            return "uncertain", _("Sent, some in doubt")
        if attempt.has_failures and all(recipient.bounced for recipient in attempt.recipients):
            return "refused", _("Bounced")
        if attempt.has_failures:
            return "partly", _("Sent, some failed")
        if attempt.marked_sent_by is not None:
            return "marked", _("Marked as sent")
    return attempt.state, str(State(attempt.state).label)
