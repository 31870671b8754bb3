"""Which database a mail was queued in, so that a copy of it sends nothing again."""

from django.db.models import QuerySet

from ..models import EmailAttempt


def stamp(database: str) -> str:
    """The `origin` of mail that is queued in this database."""
    return ""


def local(database: str) -> QuerySet[EmailAttempt]:
    """The mail that this database may send, replay and expire."""
    return EmailAttempt.objects.using(database)
