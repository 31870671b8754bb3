"""`WORKERS` and `RATE`, across all machines. No promise rests on either: the claim keeps those."""

import math
import time
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid7

from ..conf import TransportConf
from ..models import TransportState
from ..storage import clock
from ..values import Rate
from . import transport_state

RENEW_EVERY = 1.0
_LEASE = 8.0
# The burst and the steady rate add up to less than the limit, in any period of that length.
_RATE_BURST = 0.03
_RATE_STEADY = 0.95
_CLOCKS_DIFFER_BY = timedelta(seconds=5)


class Lease:
    """One of `limit` places for a role, such as delivering on a transport.

    A worker that claims no more, but still waits for stalled hand-offs, makes room for one
    successor. Its hand-offs go on counting against the `connections` of each place.
    """

    def __init__(
        self,
        transport: str,
        role: str,
        limit: int = 1,
        seconds: float = _LEASE,
        connections: int = 1,
    ) -> None:
        self._transport, self._role, self._limit, self._seconds = transport, role, limit, seconds
        self._connections = connections
        self._token = ""
        self._taken_at = -math.inf
        self.is_held = False
        self.free_connections = connections

    @property
    def is_renewable(self) -> bool:
        return time.monotonic() - self._taken_at >= RENEW_EVERY

    def take(self, stalled: int = 0, **fields: object) -> TransportState:
        """Take or renew it, if there is room. `fields` are set if so."""
        if not self.is_held:
            self._token = uuid7().hex  # these sort by time, so a newcomer's number is the last

        def edit(state: TransportState) -> dict[str, Any]:
            leases = _live(state)
            others = self._others(leases)
            if self._token not in leases and (
                list(others.values()).count(0) >= self._limit  # enough are claiming
                or len(others) > self._limit  # the one extra place is taken
                or sum(others.values()) >= self._limit * self._connections
            ):
                return {"leases": leases}
            mine = {
                "role": self._role,
                "until": clock.seconds() + self._seconds,
                "stalled": stalled,
            }
            return {"leases": leases | {self._token: mine}, **fields}

        state = transport_state.update(self._transport, edit)
        self._taken_at, self.is_held = time.monotonic(), self._token in state.leases
        self.free_connections = self._limit * self._connections - self.stalled_elsewhere(state)
        return state

    def stalled_elsewhere(self, state: TransportState) -> int:
        return sum(self._others(_live(state)).values())

    def share(self, state: TransportState) -> tuple[int, int]:
        """This worker's number, and how many are claiming. One with no lease comes last."""
        claiming = [token for token, stalled in self._others(_live(state)).items() if not stalled]
        number = sum(token < self._token or not self.is_held for token in claiming)
        return number, len(claiming) + 1

    def release(self) -> None:
        transport_state.update(
            self._transport,
            lambda state: {"leases": {t: v for t, v in state.leases.items() if t != self._token}},
        )
        self._taken_at, self.is_held = -math.inf, False

    def _others(self, leases: dict[str, Any]) -> dict[str, int]:
        """The stalled hand-offs of each other holder in this role."""
        return {
            token: lease["stalled"]
            for token, lease in leases.items()
            if lease["role"] == self._role and token != self._token
        }


def _live(state: TransportState) -> dict[str, Any]:
    now = clock.seconds()
    return {token: lease for token, lease in state.leases.items() if lease["until"] > now}


def next_turn_at(conf: TransportConf, state: TransportState) -> datetime | None:
    """Until when `RATE` keeps the transport from sending, if it does."""
    if not conf.rate:
        return None
    now = clock.now()
    turn_at = _used_until(conf.rate, state, now) - _burst(conf.rate)
    return turn_at if turn_at > now else None


def take_turns(conf: TransportConf, wanted: int) -> tuple[int, TransportState]:
    """Reserve up to `wanted` hand-offs that `RATE` allows right now."""
    assert conf.rate is not None
    rate, interval, granted = conf.rate, _interval(conf.rate), 0

    def edit(state: TransportState) -> dict[str, Any]:
        nonlocal granted
        now = clock.now()
        used_until = _used_until(rate, state, now)
        allowed = math.floor((now + _burst(rate) - used_until) / interval) + 1
        granted = max(0, min(wanted, allowed))
        return {"rate_used_until": used_until + granted * interval} if granted else {}

    state = transport_state.update(conf.name, edit)
    return granted, state


def _used_until(rate: Rate, state: TransportState, now: datetime) -> datetime:
    """A time that this rate cannot have reached is left from a lower one, and does not count."""
    stored = state.rate_used_until or now
    furthest = now + _burst(rate) + _interval(rate) + _CLOCKS_DIFFER_BY
    return stored if now < stored <= furthest else now


def _interval(rate: Rate) -> timedelta:
    return timedelta(seconds=max(rate.seconds / rate.mails / _RATE_STEADY, 1e-6))


def _burst(rate: Rate) -> timedelta:
    return timedelta(seconds=rate.seconds * _RATE_BURST)
