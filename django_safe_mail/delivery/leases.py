"""Leases share out work. They keep no mail from going twice: the claim does that."""

import os
import secrets
import socket
from datetime import datetime
from typing import Any

from ..lifecycle import clock
from ..models import TransportState
from . import shared


class Lease:
    def __init__(self, transport: str, role: str, limit: int = 1, seconds: float = 8) -> None:
        self._transport, self._role, self._limit, self._seconds = transport, role, limit, seconds
        self._token = secrets.token_hex(8)
        self.is_held = False

    def take(self, **fields: object) -> TransportState:
        """Take or renew it, if there is room. `fields` are set if so."""
        return shared.update(self._transport, lambda state: self.take_in(state, **fields))

    def take_in(self, state: TransportState, **fields: object) -> None:
        now = clock.now().timestamp()
        state.leases = {t: lease for t, lease in state.leases.items() if lease["until"] > now}
        self.is_held = self._token in state.leases or len(self.holders(state)) < self._limit
        if self.is_held:
            lease = state.leases.setdefault(
                self._token, {"role": self._role, "cluster": _cluster()}
            )
            lease["until"] = now + self._seconds
            vars(state).update(fields)

    def release(self, **fields: object) -> TransportState:
        def edit(state: TransportState) -> None:
            state.leases.pop(self._token, None)
            vars(state).update(fields)

        state = shared.update(self._transport, edit)
        self.is_held = False
        return state

    def holders(self, state: TransportState) -> list[str]:
        return sorted(token for token, lease in state.leases.items() if lease["role"] == self._role)

    def share(self, state: TransportState) -> tuple[int, int]:
        """This holder's number, and how many there are."""
        holders = self.holders(state)
        return (holders.index(self._token), len(holders)) if self._token in holders else (0, 1)

    def vouched_at(self, state: TransportState) -> float:
        """When this worker's cluster was last known to be running, with a worker to spare."""
        lease: dict[str, Any] = state.leases.get(self._token, {})
        return float(lease.get("vouched_at", 0))


def vouch(state: TransportState, asked_at: datetime) -> None:
    """A wake-up that reached this worker tells its siblings that the cluster takes tasks."""
    for lease in state.leases.values():
        if lease["cluster"] == _cluster():
            lease["vouched_at"] = max(lease.get("vouched_at", 0), asked_at.timestamp())


def _cluster() -> str:
    return f"{socket.gethostname()}:{os.getppid()}"
