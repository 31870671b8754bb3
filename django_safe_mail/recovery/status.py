"""The outbox's health, with its outcomes and timings. None of the figures is personal."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count
from django.db.models.fields.json import KT

from ..models import EmailAttempt, Event, EventKind, State
from ..models.attempt import SETTLED_STATES
from ..storage import clock
from ..storage.databases import in_each
from .health import Health, TransportStatus, get_health

__all__ = ["DAYS", "Health", "OutboxStatus", "TransportStatus", "get_health", "get_status"]

DAYS = 14
_SAMPLE = 1000
_FIRST_RECIPIENTS = 3  # a mail's whole list can be a megabyte


@dataclass(frozen=True)
class Percentiles:
    count: int
    p50: float | None
    p95: float | None
    p99: float | None


@dataclass(frozen=True)
class OutboxStatus(Health):
    outcomes: dict[str, dict[str, int]]
    """For each of the last 14 days, how many mails were settled in each state."""
    suppressed: int
    seconds: dict[str, Percentiles]
    """`queue`, `handoff` and `delivery`, over the last 1,000 mails that a server took."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def get_status() -> OutboxStatus:
    health, today = get_health(), clock.start_of_today()
    days = [today - timedelta(days=ago) for ago in reversed(range(DAYS))]
    outcomes = {day.date().isoformat(): dict.fromkeys(map(str, SETTLED_STATES), 0) for day in days}
    spans: dict[str, list[timedelta]] = {"queue": [], "handoff": [], "delivery": []}

    def read(database: str) -> int:
        mails = EmailAttempt.objects.using(database)
        for day, counts in zip(days, outcomes.values(), strict=True):
            settled = mails.filter(settled_at__gte=day, settled_at__lt=day + timedelta(days=1))
            for state, count in settled.values_list("state").annotate(n=Count("*")):
                counts[state] += count
        for name, found in _spans(database).items():
            spans[name] += found
        events = Event.objects.using(database)
        return events.filter(kind=EventKind.SUPPRESSED, at__gte=days[0]).count()

    suppressed = sum(in_each(read, skip=health.databases_down))
    seconds = {name: _summarise(found) for name, found in spans.items()}
    return OutboxStatus(**vars(health), outcomes=outcomes, suppressed=suppressed, seconds=seconds)


def _spans(database: str) -> dict[str, list[timedelta]]:
    spans = defaultdict(list)
    # When a person marked a mail as sent says nothing of the server's speed.
    sent = EmailAttempt.objects.using(database).filter(state=State.SENT, marked_sent_by=None)
    deliveries = (KT(f"recipients__{index}__delivered_at") for index in range(_FIRST_RECIPIENTS))
    # Not by `created_at`, whose index would first pass over a whole mailing that is still queued.
    latest = sent.filter(settled_at__isnull=False).order_by("-settled_at")
    rows = latest.values_list("created_at", "handoff_started_at", "accepted_at", *deliveries)
    for created, started, accepted, *delivered in rows[:_SAMPLE]:
        if started:
            spans["queue"].append(started - created)
            spans["handoff"].append(accepted - started)
        spans["delivery"] += [datetime.fromisoformat(at) - accepted for at in delivered if at]
    return spans


def _summarise(spans: list[timedelta]) -> Percentiles:
    seconds = sorted(max(0, round(span.total_seconds(), 3)) for span in spans)
    ranks = (seconds[-(-len(seconds) * p // 100) - 1] if seconds else None for p in (50, 95, 99))
    return Percentiles(len(seconds), *ranks)
