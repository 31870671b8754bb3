"""One stretch of work by one process: which transports it serves, and when it leaves."""

import math
import time
from contextlib import suppress
from datetime import datetime, timedelta
from queue import Empty, SimpleQueue

from django.db.transaction import TransactionManagementError

from ..conf import get_conf
from ..lifecycle import clock
from ..lifecycle.databases import open_transactions
from ..models import TransportState
from . import backlog, leases, shared, wake
from .lane import Lane, Observer
from .ledger import persist
from .stopping import DeferredStop

SLICE = 4.0
"""Seconds for which a task claims, counted from its last sign that the cluster is running."""

LINGER = 1.5
"""Seconds for which a worker stays for mail that is about to fall due."""

_TICK = 0.5
_POLL = 0.05
_DATABASE_PATIENCE = 10
_LONGEST_TASK = 40  # under django-q2's default `retry`
_CONTAINER_GRACE = 12  # a worker that is still alive after this is not being stopped by Docker
_NEGLECTED_AFTER = timedelta(seconds=0.5)


class Shift:
    """Delivers in this process until nothing is due, with no help from a cluster."""

    def __init__(self, observe: Observer, linger: float) -> None:
        self._doorbell: SimpleQueue[None] = SimpleQueue()
        transports = get_conf().transports
        self.lanes = {
            name: Lane(conf, self._doorbell, observe) for name, conf in transports.items()
        }
        self._linger = timedelta(seconds=linger)
        self._stop = DeferredStop()

    def run(self) -> None:
        if aliases := open_transactions():
            raise TransactionManagementError(
                f"Mail cannot be delivered inside a transaction, and {aliases[0]!r} has one open."
            )
        with self._stop:
            try:
                self._work()
            finally:
                self._wind_down()

    def _work(self) -> None:
        persist(self._begin, _DATABASE_PATIENCE)
        tick_at = time.monotonic() + _POLL
        while lanes := [lane for lane in self.lanes.values() if lane.lease.is_held or lane.is_busy]:
            for lane in lanes:
                persist(lambda lane=lane: self._step(lane), _DATABASE_PATIENCE)  # type: ignore[misc]
            if time.monotonic() >= tick_at:
                persist(self._tick, _DATABASE_PATIENCE)
                tick_at = time.monotonic() + _TICK
            self._wait([lane for lane in lanes if lane.lease.is_held or lane.is_busy])

    def _wind_down(self) -> None:
        """Whatever went wrong, what was started is still recorded."""
        try:
            while lanes := [lane for lane in self.lanes.values() if lane.is_busy]:
                for lane in lanes:
                    persist(lambda lane=lane: lane.step(may_claim=False), _DATABASE_PATIENCE)  # type: ignore[misc]
                self._wait(lanes)
        finally:
            for lane in self.lanes.values():
                lane.pool.close_idle(keep_one=False)
                lane.pool.wait_until_closed()

    def _wait(self, lanes: list[Lane]) -> None:
        seconds = _POLL if lanes else 0
        for lane in lanes:
            if lane.backlog and lane.pool.idle and self._may_claim(lane):
                if opens_at := lane.opens_at():
                    seconds = min(seconds, (opens_at - clock.now()).total_seconds())
                elif not lane.pool.busy:
                    seconds = 0
        with suppress(Empty):
            self._doorbell.get(timeout=max(seconds, 0))
            while True:
                self._doorbell.get_nowait()

    def _begin(self) -> None:
        self._adopt(waited=timedelta())

    def _tick(self) -> None:
        for lane in self.lanes.values():
            if lane.lease.is_held:
                self._take_lease(lane)
        self._adopt(waited=_NEGLECTED_AFTER)

    def _adopt(self, waited: timedelta) -> None:
        """Serve the transports that nobody else does, so that a slow one holds up no other."""
        for name, lane in self.lanes.items():
            if not lane.lease.is_held and self._may_claim(lane):
                due_at = backlog.next_due_at(name)
                if due_at and due_at <= clock.now() - waited:
                    lane.state = shared.read(name)
                    if self._is_worth_staying(lane, due_at):
                        self._take_lease(lane)

    def _take_lease(self, lane: Lane) -> None:
        lane.state = lane.lease.take(worker_seen_at=clock.now())

    def _step(self, lane: Lane) -> None:
        may_claim = self._may_claim(lane)
        lane.step(may_claim=may_claim)
        if lane.lease.is_held and self._is_done(lane, may_claim):
            self._leave(lane)

    def _is_done(self, lane: Lane, may_claim: bool) -> bool:
        if lane.is_busy:
            # Behind a hand-off that stalls, the lease is better off with another worker.
            return not may_claim and _oldest_start(lane) < time.monotonic() - 1
        if not may_claim or lane.state.paused:
            return True
        if lane.state.wanted_until and lane.state.wanted_until > clock.now():
            return False
        return not self._is_worth_staying(lane, lane.backlog.next_due_at)

    def _is_worth_staying(self, lane: Lane, due_at: datetime | None) -> bool:
        if due_at is None or lane.state.paused:
            return False
        wait = max(due_at, lane.opens_at() or due_at) - clock.now()
        return wait <= self._linger or (self._waits_for_rate(lane) and wait <= 40 * self._linger)

    def _waits_for_rate(self, lane: Lane) -> bool:
        """Under cron, leaving would cut a slow `RATE` down to one burst a minute."""
        return bool(lane.conf.rate and lane.backlog and not lane.state.failures)

    def _may_claim(self, lane: Lane) -> bool:
        return not self._stop

    def _leave(self, lane: Lane) -> None:
        lane.state = lane.lease.release()
        lane.backlog.forget()
        # A wake-up may have been turned away just now, while the lease was still held.
        if not self._stop and self._is_worth_staying(lane, backlog.next_due_at(lane.conf.name)):
            self._take_lease(lane)


class TaskShift(Shift):
    """Delivers as a django-q2 task, which must not outstay a cluster that is stopping.

    A worker is not told of a stop. So it claims for one slice, and then wakes a successor. It
    also sends wake-ups as it goes: if a sibling takes one, the cluster is running and has a
    worker to spare, and the slice begins again without the cost of a hand-over.
    """

    def __init__(self, transport: str | None = None, look_until: datetime | None = None) -> None:
        super().__init__(lambda changes: None, LINGER)
        self._woken_for, self._look_until = self.lanes.get(transport or ""), look_until
        self._began = time.monotonic()
        self._ends = self._began + SLICE

    def _begin(self) -> None:
        if (lane := self._woken_for) is None or (look_until := self._look_until) is None:
            self._adopt(waited=_NEGLECTED_AFTER)
            return

        def answer(state: TransportState) -> None:
            lane.lease.is_held = False
            if state.drained_at and look_until <= state.drained_at <= clock.now():
                return  # else old wake-ups, already fetched, would each add a slice to a stop
            state.wanted_until = max(state.wanted_until or look_until, look_until)
            leases.vouch(state, min(look_until, clock.now()))
            lane.lease.take_in(state, worker_seen_at=clock.now())

        lane.state = shared.update(lane.conf.name, answer)

    def _tick(self) -> None:
        super()._tick()
        now = time.monotonic()
        for name, lane in self.lanes.items():
            if not lane.lease.is_held or now >= self._ends or self._stop:
                continue
            vouched = now - (clock.now().timestamp() - lane.lease.vouched_at(lane.state))
            self._ends = min(max(self._ends, vouched + SLICE), self._began + _LONGEST_TASK)
            has_room = len(lane.lease.holders(lane.state)) < lane.conf.workers
            wants_help = has_room and len(lane.backlog) > lane.conf.connections
            if wants_help or self._ends - now < SLICE * 0.6:
                wake.now(("deliver", name))

    def _may_claim(self, lane: Lane) -> bool:
        if self._stop:
            return False
        if (overtime := time.monotonic() - self._ends) < 0:
            return True
        # A stalled hand-off keeps this worker anyway, and it may be the cluster's only one.
        stalled = [other for other in self.lanes.values() if _oldest_start(other) < self._ends]
        return any(other is not lane or overtime > _CONTAINER_GRACE for other in stalled)

    def _waits_for_rate(self, lane: Lane) -> bool:
        return False

    def _leave(self, lane: Lane) -> None:
        name = lane.conf.name
        lane.state = state = lane.lease.release(drained_at=clock.now())
        # With a backlog, the successor will open all its connections, perhaps in another process.
        lane.pool.close_idle(keep_one=not lane.backlog and not self._stop)
        lane.backlog.forget()
        looked_at = clock.now()
        times = []
        if due_at := backlog.next_due_at(name):
            times.append(max(due_at, lane.opens_at() or due_at))
        if state.wanted_until and state.wanted_until > looked_at:
            times.append(state.wanted_until)
        if times and not state.paused:
            wake.at(("deliver", name), min(times))


def _oldest_start(lane: Lane) -> float:
    deadlines = (job.handoff.deadline for job in lane.pool.busy.values())
    return min(deadlines, default=math.inf) - lane.conf.timeout.total_seconds()
