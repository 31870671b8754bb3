"""The outbox in figures, none of them personal."""

from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Min

from ..conf import get_conf
from ..models import EmailAttempt, Event, EventKind, State, TransportState
from ..models.attempt import SETTLED_STATES, UNSETTLED_STATES, WAITING_STATES
from ..storage import clock
from ..storage.databases import all_databases, home

DAYS = 14
_SAMPLE = 1000
_SWEEP_SILENT_AFTER = timedelta(minutes=5)
_WORKER_SILENT_AFTER = timedelta(minutes=2)


@dataclass(frozen=True)
class TransportStatus:
    name: str
    configured: bool
    paused: bool
    due: int
    waited_seconds: float
    """How long its oldest due mail has waited."""
    overdue: bool
    failures: int
    failing_since: datetime | None
    last_error: str
    worker_seen_at: datetime | None
    worker_missing: bool


@dataclass(frozen=True)
class Percentiles:
    count: int
    p50: float | None
    p95: float | None
    p99: float | None


@dataclass(frozen=True)
class Health:
    healthy: bool
    """No mail is uncertain, and none that is due has waited too long."""
    unsettled: dict[str, int]
    transports: list[TransportStatus]
    swept_at: datetime | None
    sweep_missing: bool


@dataclass(frozen=True)
class OutboxStatus(Health):
    outcomes: dict[str, dict[str, int]]
    """For each of the last 14 days, how many mails were settled in each state."""
    suppressed: int
    seconds: dict[str, Percentiles]
    """`queue`, `handoff` and `delivery`, over the last 1,000 mails that were sent."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def get_status() -> OutboxStatus:
    databases = all_databases()
    today = clock.start_of_today()
    days = [today - timedelta(days=ago) for ago in reversed(range(DAYS))]
    suppressions = Event.objects.filter(kind=EventKind.SUPPRESSED, at__gte=days[0])
    return OutboxStatus(
        **vars(get_health()),
        outcomes=_outcomes(databases, days),
        suppressed=sum(suppressions.using(database).count() for database in databases),
        seconds=_percentiles(databases),
    )


def get_health() -> Health:
    now, conf = clock.now(), get_conf()
    unsettled = Counter(dict.fromkeys(map(str, UNSETTLED_STATES), 0))
    due: Counter[str] = Counter()
    oldest: dict[str, datetime] = {}
    for database in all_databases():
        mails = EmailAttempt.objects.using(database)
        unsettled.update(dict(mails.unsettled().values_list("state").annotate(n=Count("*"))))
        for state in WAITING_STATES:
            by_transport = mails.filter(state=state, due_at__lte=now).values_list("transport")
            for name, count, since in by_transport.annotate(n=Count("*"), since=Min("due_at")):
                due[name] += count
                oldest[name] = min(since, oldest.get(name, since))

    states = TransportState.objects.using(home()).in_bulk()
    transports = [
        _transport(
            states.get(name) or TransportState(name=name), due[name], oldest.get(name, now), now
        )
        for name in sorted({*conf.transports, *due})
    ]
    swept_at = max(filter(None, (state.swept_at for state in states.values())), default=None)
    return Health(
        healthy=not unsettled[State.UNCERTAIN] and not any(t.overdue for t in transports),
        unsettled=dict(unsettled),
        transports=transports,
        swept_at=swept_at,
        sweep_missing=swept_at is None or now - swept_at > _SWEEP_SILENT_AFTER,
    )


def _transport(state: TransportState, due: int, since: datetime, now: datetime) -> TransportStatus:
    conf = get_conf()
    # Each try makes a mail due afresh, so behind a failing transport it has waited since the fault.
    hold = next(iter(state.holds.values()), None)
    waited = now - min(since, hold.since if due and hold else since)
    seen = state.worker_seen_at
    unattended = seen is None or now - seen > _WORKER_SILENT_AFTER
    held_back = state.paused or hold
    return TransportStatus(
        name=state.name,
        configured=state.name in conf.transports,
        paused=state.paused,
        due=due,
        waited_seconds=round(waited.total_seconds(), 1),
        overdue=waited > conf.overdue_after,
        failures=hold.pauses if hold else 0,
        failing_since=hold.since if hold else None,
        last_error=hold.reply if hold else "",
        worker_seen_at=seen,
        worker_missing=waited > _WORKER_SILENT_AFTER and unattended and not held_back,
    )


def _outcomes(databases: list[str], days: list[datetime]) -> dict[str, dict[str, int]]:
    outcomes = {day.date().isoformat(): dict.fromkeys(map(str, SETTLED_STATES), 0) for day in days}
    for database in databases:
        mails = EmailAttempt.objects.using(database)
        for day, counts in zip(days, outcomes.values(), strict=True):
            settled = mails.filter(settled_at__gte=day, settled_at__lt=day + timedelta(days=1))
            for state, count in settled.values_list("state").annotate(n=Count("*")):
                counts[state] += count
    return outcomes


def _percentiles(databases: list[str]) -> dict[str, Percentiles]:
    spans: dict[str, list[timedelta]] = {"queue": [], "handoff": [], "delivery": []}
    for database in databases:
        sent = EmailAttempt.objects.using(database).filter(state=State.SENT).order_by("-created_at")
        rows = sent.values_list("created_at", "handoff_started_at", "accepted_at", "recipients")
        for created, started, accepted, recipients in rows[:_SAMPLE]:
            if started:
                spans["queue"].append(started - created)
                spans["handoff"].append(accepted - started)
            spans["delivery"] += [r.delivered_at - accepted for r in recipients if r.delivered_at]
    return {name: _summarise(found) for name, found in spans.items()}


def _summarise(spans: list[timedelta]) -> Percentiles:
    seconds = sorted(max(0, round(span.total_seconds(), 3)) for span in spans)
    ranks = (seconds[-(-len(seconds) * p // 100) - 1] if seconds else None for p in (50, 95, 99))
    return Percentiles(len(seconds), *ranks)
