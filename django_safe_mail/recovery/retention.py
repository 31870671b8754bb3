"""Old content and history go in small batches, each its own short transaction."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from django.db.models import QuerySet

from ..conf import get_conf
from ..lifecycle import erasure
from ..models import EmailAttempt, Event, EventKind
from ..storage import clock
from ..storage.databases import in_each

_BATCH = 500


def old_content(database: str) -> QuerySet[EmailAttempt]:
    cut_off = clock.now() - get_conf().keep_content
    # SQLite finds the partial index by the first, and it and MySQL search it by the second.
    kept = EmailAttempt.objects.using(database).filter(has_content=True, has_content__in=[True])
    return kept.filter(settled_at__lte=cut_off).order_by("settled_at")


def old_history(database: str) -> QuerySet[EmailAttempt]:
    cut_off = clock.now() - get_conf().keep_history
    return (
        EmailAttempt.objects.using(database).filter(settled_at__lte=cut_off).order_by("settled_at")
    )


def _old_suppressions(database: str) -> QuerySet[Event]:
    """A key can suppress mail long after the mail that holds it is gone."""
    cut_off = clock.now() - get_conf().keep_history
    events = Event.objects.using(database).filter(kind=EventKind.SUPPRESSED, at__lte=cut_off)
    return events.exclude(
        attempt_id__in=EmailAttempt.objects.using(database).unsettled().values("pk")
    )


def _delete_events(database: str, ids: Sequence[Any]) -> None:
    Event.objects.using(database).filter(pk__in=ids).delete()


def prune(seconds: float = math.inf) -> bool:
    """Returns whether it stopped only because its time was up."""
    ends_at = time.monotonic() + seconds
    chores: list[tuple[Callable[[str], QuerySet[Any]], Callable[[str, Sequence[Any]], None]]] = [
        (old_history, erasure.delete_history),
        (old_content, erasure.erase_content),
        (_old_suppressions, _delete_events),
    ]

    def prune_one(database: str) -> bool:
        for find, remove in chores:
            while ids := list(find(database).values_list("pk", flat=True)[:_BATCH]):
                remove(database, ids)
                if time.monotonic() > ends_at:
                    return True
        return False

    return any(in_each(prune_one))
