"""Whether mail is flowing, and if not, why. Nothing here is personal."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.db.models import Count, Min, Q, QuerySet

from ..conf import DEFAULT_TRANSPORT, get_conf
from ..models import EmailAttempt, EventKind, State, TransportState
from ..models.attempt import UNSETTLED_STATES, WAITING_STATES
from ..models.breaker import ALL_SENDERS, Breaker
from ..runners import runner_name
from ..storage import clock, origin
from ..storage.databases import all_databases, home, in_each

UNSENT_IN_A_ROW = 6
_STUCK_IN_A_ROW = 3
_OUTLASTS_GREYLISTING = timedelta(hours=1)
_SWEEP_SILENT_AFTER = timedelta(minutes=5)
_WORKER_SILENT_AFTER = timedelta(minutes=2)
_DAY = timedelta(days=1)
_BLIP = timedelta(minutes=1)
_HAPPENS_NOW_AND_THEN = re.compile(r"421|HTTP 429|\w*(Disconnected|ConnectionReset|BrokenPipe|EOF)")
_ABOUT_ONE_ADDRESS = re.compile(r"4\d\d[ -]4\.[12]\.")  # RFC 3463: an address, or its mailbox


@dataclass(frozen=True)
class HeldSender:
    domain: str
    """Not the whole address, which may be that of a visitor who used a contact form."""
    since: datetime
    last_error: str


@dataclass(frozen=True)
class TransportStatus:
    name: str
    configured: bool
    paused: bool
    due: int
    waited_seconds: float
    """How long its oldest due mail has waited, or mail that it keeps failing to send."""
    overdue: bool
    failing: bool
    """It is held, or nothing gets through."""
    held: bool
    """Only probes go."""
    held_senders: list[HeldSender]
    fallback: str
    """The transport that sends what this one holds, if one can."""
    failures: int
    """The tries since the last accepted one, if it is failing or holds a sender. Otherwise 0."""
    failing_since: datetime | None
    last_error: str
    unsent_in_a_row: int
    """The length of a run of refused or expired mail. It is 0 for a few."""
    worker_seen_at: datetime | None
    worker_missing: bool

    @property
    def healthy(self) -> bool:
        return not (self.overdue or self.failing or self.held_senders or self.unsent_in_a_row)


@dataclass(frozen=True)
class Health:
    healthy: bool
    """Each transport is, no mail is uncertain or foreign, and each database answers."""
    unsettled: dict[str, int]
    foreign: int
    """Unsettled mail that was queued in another database, of which this one is a copy."""
    databases_down: list[str]
    """Their mail is missing from the figures."""
    transports: list[TransportStatus]
    swept_at: datetime | None
    sweep_missing: bool


class _Backlog(NamedTuple):
    """One transport's mail in one database."""

    due: int = 0
    due_since: datetime | None = None
    stuck: int = 0
    """Mail that has been tried since the last accepted try, and is queued again."""
    stuck_since: datetime | None = None
    has_blip: bool = False


def get_health() -> Health:
    now, conf, databases = clock.now(), get_conf(), all_databases()
    states = TransportState.objects.using(home()).in_bulk()
    unsettled = Counter(dict.fromkeys(map(str, UNSETTLED_STATES), 0))
    backlogs: dict[str, list[_Backlog]] = defaultdict(list)
    foreign: dict[str, int] = {}

    def read(database: str) -> None:
        by_state = EmailAttempt.objects.using(database).unsettled().values_list("state")
        unsettled.update(dict(by_state.annotate(n=Count("*"))))
        for name, backlog in _backlogs(database, states, now):
            backlogs[name].append(backlog)
        # State by state, so that queued mail is counted in its own index, which has the origin.
        copied = origin.foreign(database)
        foreign[database] = sum(copied.filter(state=state).count() for state in UNSETTLED_STATES)

    in_each(read, only=databases)
    runs = _unsent_runs(list(foreign), now - _DAY)
    swept_at = max(filter(None, (state.swept_at for state in states.values())), default=None)
    sweep_missing = swept_at is None or now - swept_at > _sweep_expected_within(states)
    transports = [
        _transport(name, states, backlogs[name], runs.get(name, 0), now, sweep_missing)
        for name in sorted({*conf.transports, *backlogs})
    ]
    down = [database for database in databases if database not in foreign]
    needs_a_person = unsettled[State.UNCERTAIN] or any(foreign.values()) or down
    return Health(
        healthy=not needs_a_person and all(transport.healthy for transport in transports),
        unsettled=dict(unsettled),
        foreign=sum(foreign.values()),
        databases_down=down,
        transports=transports,
        swept_at=swept_at,
        sweep_missing=sweep_missing,
    )


def _sweep_expected_within(states: dict[str, TransportState]) -> timedelta:
    """A task runner sweeps each minute. Cron may be as slow as mail is allowed to be."""
    allowed = get_conf().overdue_after
    if runner_name() != "none":  # a project that has django-q2 may still leave mail to cron
        state = states.get(DEFAULT_TRANSPORT) or TransportState()
        last, previous = state.swept_at, state.previous_sweep_at
        allowed = min(allowed, 2 * (last - previous) if last and previous else timedelta())
    return max(_SWEEP_SILENT_AFTER, allowed)


def _backlogs(
    database: str, states: dict[str, TransportState], now: datetime
) -> list[tuple[str, _Backlog]]:
    mails, found = origin.local(database), []
    for waiting in WAITING_STATES:
        by_transport = mails.filter(state=waiting, due_at__lte=now).values_list("transport")
        for name, count, since in by_transport.annotate(n=Count("*"), since=Min("due_at")):
            found.append((name, _Backlog(count, since)))
    for name, conf in get_conf().transports.items():
        if name in states and (breakers := states[name].breakers.values()):
            found.append((name, _Backlog(has_blip=_has_blip(mails, states[name], now))))
            # The first failure is noted when its hand-off ends.
            began = min(breaker.since for breaker in breakers) - conf.timeout
            stuck = mails.filter(
                state=State.QUEUED, handoff_transport=name, handoff_started_at__gte=began
            )
            if oldest := stuck.order_by("created_at").only("pk").first():
                # Not `created_at`, since it may have been scheduled for much later.
                claims = oldest.events.using(database).filter(kind=EventKind.CLAIMED, at__gte=began)
                since = claims.aggregate(at=Min("at"))["at"]
                found.append((name, _Backlog(stuck=stuck.count(), stuck_since=since)))
    return found


def _has_blip(mails: QuerySet[EmailAttempt], state: TransportState, now: datetime) -> bool:
    """A busy site meets a 429 or a dropped connection now and then, and that is no outage yet."""
    whole = state.breakers.get(ALL_SENDERS)
    if not whole or now - whole.since > _BLIP or not _HAPPENS_NOW_AND_THEN.match(whole.reply):
        return False
    sent = mails.filter(state=State.SENT, handoff_transport=state.name)
    return sent.filter(settled_at__gte=whole.since - _BLIP).exists()


def _unsent_runs(databases: list[str], since: datetime) -> dict[str, int]:
    """For each transport, the mail that was refused or expired after the last that was sent."""

    def settled(database: str, after: datetime) -> QuerySet[EmailAttempt]:
        return EmailAttempt.objects.using(database).filter(settled_at__gte=after)

    def unsent(after: datetime, which: Q) -> Counter[str]:
        def count(database: str) -> dict[str, int]:
            mails = settled(database, after).filter(which, state__in=[State.REFUSED, State.EXPIRED])
            return dict(mails.values_list("transport").annotate(n=Count("*")))

        return sum(map(Counter, in_each(count, only=databases)), Counter())

    def last_sent(name: str, database: str) -> datetime:
        sent = settled(database, since).filter(state=State.SENT, transport=name)
        return sent.order_by("-settled_at").values_list("settled_at", flat=True).first() or since

    runs = {}
    for name, count in unsent(since, Q()).items():
        if count >= UNSENT_IN_A_ROW:
            after = max(in_each(partial(last_sent, name), only=databases), default=since)
            # The block list and the staging guard stop mail on purpose.
            runs[name] = unsent(after, Q(transport=name) & ~Q(events__kind=EventKind.LEFT_OUT))[
                name
            ]
    return {name: count for name, count in runs.items() if count >= UNSENT_IN_A_ROW}


def _transport(
    name: str,
    states: dict[str, TransportState],
    backlogs: list[_Backlog],
    unsent_in_a_row: int,
    now: datetime,
    sweep_missing: bool,
) -> TransportStatus:
    conf, state = get_conf(), states.get(name) or TransportState(name=name)
    due_since = min((b.due_since for b in backlogs if b.due_since), default=now)
    stuck_since = min((b.stuck_since for b in backlogs if b.stuck_since), default=now)
    stuck, fallback = sum(b.stuck for b in backlogs), _working_fallback(name, states)

    def is_current(breaker: Breaker) -> bool:
        """Only an accepted try clears a breaker, so on a quiet site one can outlast its outage."""
        remembered_for = _DAY if fallback else conf.overdue_after
        has_mail = stuck > 0 or due_since <= breaker.tried_at
        return has_mail or now - breaker.tried_at < remembered_for

    breakers = {sender: b for sender, b in state.breakers.items() if is_current(b)}
    whole = breakers.pop(ALL_SENDERS, None)
    if any(backlog.has_blip for backlog in backlogs):
        whole = None
    senders = {sender: breaker for sender, breaker in breakers.items() if breaker.holds}
    held = bool(whole and whole.holds)
    failing = held or bool(
        whole and not senders and _lets_nothing_through(whole, stuck, now - stuck_since)
    )
    fault = whole if failing else min(senders.values(), key=lambda b: b.since, default=None)
    # Each try makes a mail due afresh, which would hide how long an outage has kept it.
    waited = now - min(due_since, stuck_since if fault else now)
    seen = state.worker_seen_at
    unattended = seen is None or now - seen > _WORKER_SILENT_AFTER
    # Under cron, mail waits for the next sweep. It has no worker only if one passed it by.
    awaits_sweep = not sweep_missing and (state.swept_at or now) - due_since < _WORKER_SILENT_AFTER
    excused = state.paused or fault or awaits_sweep
    return TransportStatus(
        name=name,
        configured=name in conf.transports,
        paused=state.paused,
        due=sum(backlog.due for backlog in backlogs),
        waited_seconds=round(waited.total_seconds(), 1),
        overdue=waited > conf.overdue_after,
        failing=failing,
        held=held,
        held_senders=[HeldSender(_domain(s), b.since, b.reply) for s, b in senders.items()],
        fallback=fallback if held or senders else "",
        failures=fault.tries if fault else 0,
        failing_since=fault.since if fault else None,
        last_error=fault.reply if fault else "",
        unsent_in_a_row=unsent_in_a_row,
        worker_seen_at=seen,
        worker_missing=waited > _WORKER_SILENT_AFTER and unattended and not excused,
    )


def _lets_nothing_through(whole: Breaker, stuck: int, stuck_for: timedelta) -> bool:
    """Without a hold, as when each RCPT gets 451. Mail refused for good is not stuck."""
    if min(whole.tries, stuck + whole.strikes) >= _STUCK_IN_A_ROW:
        return True
    # A quiet site may have only one mail to show for an outage.
    return stuck_for > _OUTLASTS_GREYLISTING and not _ABOUT_ONE_ADDRESS.match(whole.reply)


def _working_fallback(name: str, states: dict[str, TransportState]) -> str:
    for route in get_conf().routes(name)[1:]:
        state = states.get(route.name) or TransportState()
        if state.paused:
            break
        if ALL_SENDERS not in state.holds:
            return route.name
    return ""


def _domain(sender: str) -> str:
    return sender.partition("@")[1] and sender.rpartition("@")[2].rstrip("> ")
