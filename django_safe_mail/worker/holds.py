"""Which mail a hold keeps back, and which one probes it."""

from collections.abc import Callable, Iterator
from datetime import datetime

from django.db.models import Q

from ..lifecycle import handoffs, store
from ..models import EmailAttempt, TransportState
from ..models.breaker import ALL_SENDERS, Breaker
from ..storage import clock
from ..storage.databases import in_each
from . import due
from .breaker import new_mail_probes_at

NO_MAIL = Q(pk__in=[])
ALL_MAIL = ~NO_MAIL

_NEWEST_FIRST = ("marketing", "-priority", "-due_at")
_LEAST_URGENT_FIRST = ("-marketing", "priority", "-due_at")


def held(state: TransportState) -> Q:
    holds = state.holds
    return ALL_MAIL if ALL_SENDERS in holds else Q(sender_key__in=list(holds))


def next_probe_at(state: TransportState, after: datetime) -> datetime | None:
    times = (
        t for hold in _probed(state).values() for t in (hold.probe_at, new_mail_probes_at(hold))
    )
    return min((time for time in times if time and time > after), default=None)


def find_probe(
    first_of: Callable[[Q, tuple[str, ...]], due.Entry | None],
    offered: Q,
    state: TransportState,
    fallback: TransportState | None,
) -> due.Entry | None:
    """Of the `offered` mail, one that may now test a hold in `state`."""
    for sender, hold in _probed(state).items():
        wanted = offered if sender == ALL_SENDERS else offered & Q(sender_key=sender)
        order: tuple[str, ...] = _NEWEST_FIRST
        if fallback and not fallback.paused and not fallback.hold_on(sender):
            # A probe may be slow or end in doubt, so a reset link goes by the fallback if it can.
            turned_away = Q(needs_own_transport=True) | Q(handoff_transport=fallback.name)
            wanted &= Q(sensitive=False) | turned_away | held(fallback)
            order = _LEAST_URGENT_FIRST
        for preferred, by in _preferences(sender, hold, state, order):
            if found := first_of(wanted & preferred, by):
                return found
    return None


def refund_run(transport: str, sender: str, hold: Breaker) -> None:
    """The refusals that led to a hold cost no retry either, and do not wait for one."""

    def refund(database: str) -> None:
        mails = due.waiting(database, transport).filter(
            Q() if sender == ALL_SENDERS else Q(sender_key=sender),
            refused_at__gte=hold.since,
            due_at__gt=clock.now(),
            retries__gt=0,
        )
        run: list[EmailAttempt] = list(mails[: due.ROWS_AHEAD])
        store.commit([handoffs.refund(attempt) for attempt in run])

    in_each(refund)


def _probed(state: TransportState) -> dict[str, Breaker]:
    holds = state.holds
    return {ALL_SENDERS: holds[ALL_SENDERS]} if ALL_SENDERS in holds else holds


def _preferences(
    sender: str, hold: Breaker, state: TransportState, order: tuple[str, ...]
) -> Iterator[tuple[Q, tuple[str, ...]]]:
    """The mail that is likeliest to be accepted comes first."""
    assert hold.probe_at is not None
    now, never_refused = clock.now(), Q(refused_at=None)
    if now >= hold.probe_at:
        if sender == ALL_SENDERS:
            yield never_refused & ~Q(sender_key__in=list(state.breakers)), order
        yield never_refused, order
        yield Q(), ("refused_at",)
    elif now >= new_mail_probes_at(hold):
        yield never_refused & Q(due_at__gt=hold.since), order
