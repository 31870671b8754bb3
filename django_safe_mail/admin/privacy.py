"""What the admin keeps back of sensitive mail."""

from django.db.models import Q
from django.utils.translation import gettext as _

from ..conf import get_conf
from ..models import EmailAttempt


def is_sensitive(attempt: EmailAttempt) -> bool:
    """Marking a purpose sensitive also hides the mail that was stored before."""
    return attempt.sensitive or get_conf().purpose(attempt.purpose).sensitive


def has_visible_subject() -> Q:
    hidden = [name for name, purpose in get_conf().purposes.items() if purpose.sensitive]
    return ~Q(purpose__in=hidden)


def label(attempt: EmailAttempt) -> str:
    if is_sensitive(attempt):
        return _("(subject hidden)")
    return attempt.subject or (_("(no subject)") if attempt.is_rendered else _("(not built)"))
