"""Times and durations as the admin pages show them."""

from datetime import datetime

from django import template
from django.utils import formats, timezone
from django.utils.translation import gettext as _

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
    return text % {"count": formats.number_format(round(count, 1), 1 if count < 10 else 0)}
