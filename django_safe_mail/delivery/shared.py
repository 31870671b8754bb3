"""What a transport's workers share: pause, back-off and rate."""

import copy
import math
from collections.abc import Callable
from datetime import datetime, timedelta

from ..conf import TransportConf
from ..lifecycle import clock
from ..lifecycle.databases import home
from ..models import TransportState
from ..text import one_line, without_addresses
from ..transports.types import Outcome

_LONGEST_BACK_OFF = 60
# The burst and the steady rate add up to less than the limit, in any period of that length.
_RATE_BURST = 0.03
_RATE_STEADY = 0.95


def read(name: str) -> TransportState:
    states = TransportState.objects.using(home())
    if not (found := list(states.filter(name=name))):
        states.bulk_create([TransportState(name=name)], ignore_conflicts=True)
        found = list(states.filter(name=name))
    return found[0]


def update(name: str, edit: Callable[[TransportState], object]) -> TransportState:
    """Without a lock, which a frozen worker would keep. So `edit` may run more than once."""
    while True:
        state = read(name)
        before = copy.deepcopy({k: v for k, v in vars(state).items() if k != "_state"})
        edit(state)
        changed = {k: getattr(state, k) for k, old in before.items() if getattr(state, k) != old}
        same = TransportState.objects.using(home()).filter(name=name, version=state.version)
        if not changed or same.update(**changed, version=state.version + 1):
            return state


def set_fields(name: str, **fields: object) -> TransportState:
    return update(name, lambda state: vars(state).update(fields))


def back_off(name: str, outcome: Outcome) -> TransportState:
    def edit(state: TransportState) -> None:
        now = clock.now()
        if not state.retry_at or state.retry_at <= now:  # faults that come together count once
            state.failures += 1
            pause = min(2 ** min(state.failures - 1, 10), _LONGEST_BACK_OFF)
            state.retry_at = now + timedelta(seconds=pause)
        state.retry_at = max(state.retry_at, now + timedelta(seconds=outcome.retry_after or 0))
        state.failing_since = state.failing_since or now
        state.last_error = one_line(without_addresses(outcome.reply), 300)

    return update(name, edit)


def recover(name: str) -> TransportState:
    return set_fields(name, failures=0, failing_since=None, last_error="")


def opens_at(conf: TransportConf, state: TransportState) -> datetime | None:
    """Until when back-off or rate keeps the transport from sending, if either does."""
    times = [state.retry_at]
    if conf.rate and state.rate_used_until:
        times.append(state.rate_used_until - _burst(conf))
    now = clock.now()
    return max((time for time in times if time and time > now), default=None)


def take_turns(conf: TransportConf, wanted: int) -> tuple[int, TransportState]:
    """Reserve up to `wanted` hand-offs that `RATE` allows right now."""
    granted = 0

    def edit(state: TransportState) -> None:
        nonlocal granted
        now, interval = clock.now(), _interval(conf)
        used_until = max(state.rate_used_until or now, now)
        allowed = math.floor((now + _burst(conf) - used_until) / interval) + 1
        if granted := max(0, min(wanted, allowed)):
            state.rate_used_until = used_until + granted * interval

    state = update(conf.name, edit)
    return granted, state


def _interval(conf: TransportConf) -> timedelta:
    assert conf.rate is not None
    return timedelta(seconds=max(conf.rate.seconds / conf.rate.mails / _RATE_STEADY, 1e-6))


def _burst(conf: TransportConf) -> timedelta:
    assert conf.rate is not None
    return timedelta(seconds=conf.rate.seconds * _RATE_BURST)
