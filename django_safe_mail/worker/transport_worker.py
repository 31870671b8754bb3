"""One transport's mail in one worker: its lease, its routes, and when there is work."""

import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from django.db.models import Q

from ..conf import get_conf
from ..lifecycle.changes import Observer
from ..storage import clock
from . import due, holds, limits, transport_state
from .route import Route

POLL = 0.05
_LOOK_FOR_URGENT_MAIL = 0.25
_LOOK_AT_LEAST_EVERY = 5
_WAIT_FOR_RATE = timedelta(minutes=1)


class TransportWorker:
    def __init__(
        self,
        name: str,
        wake_loop: Callable[[object], None],
        observe: Observer,
        *,
        linger: float,
        only: Q | None = None,
        call_for_help: Callable[[], None] = lambda: None,
    ) -> None:
        """It stays for work that is `linger` seconds away. With `only`, it needs no lease."""
        self.name, self._only, self._call_for_help = name, only, call_for_help
        self._linger = timedelta(seconds=linger)
        self.routes = [Route(name, conf, wake_loop, observe) for conf in get_conf().routes(name)]
        self._own = own = self.routes[0]
        self.lease = limits.Lease(name, "deliver", own.conf.workers, connections=own.pool.most)
        self.next_at: datetime | None = None
        """When there will be work again, as far as the last look showed."""
        self._looked_at = self._look_took = -math.inf
        self._seen_until = datetime.min.replace(tzinfo=UTC)
        self._stalled = 0

    @property
    def is_busy(self) -> bool:
        return any(route.is_busy for route in self.routes)

    def connecting_since(self, begun_by: float) -> float:
        """A route's first connection counts however late it began, as a fallback's often does."""
        pools = [route.pool for route in self.routes]
        awaited = [p for p in pools if p.connecting_since <= max(begun_by, p.first_began)]
        return min((pool.connecting_since for pool in awaited), default=math.inf)

    def take_lease(self) -> bool:
        self._own.state = self.lease.take(self._stalled, worker_seen_at=clock.now())
        return self.lease.is_held

    def look_again(self) -> None:
        self._looked_at = -math.inf

    def step(self, may_claim: Callable[[], bool]) -> float | None:
        """Returns the seconds for which it can wait, or None if it has nothing to do."""
        claiming = may_claim()
        if claiming and self._should_look():
            self._look()
        has_mail = claiming and self._has_work()
        self._keep_lease(has_mail, claiming)
        allowed = may_claim if self.lease.is_held or self._only else lambda: False
        most = self.lease.free_connections
        progressed = [
            route.step(allowed, most if route is self._own else route.pool.most)
            for route in self.routes
        ]
        if any(progressed) or (claiming and any(route.is_stale for route in self.routes)):
            return 0
        if self.is_busy or (has_mail and allowed()):
            return self._wait()
        if self.lease.is_held:
            self.lease.release()
        return None

    def close(self, *, keep_one: bool, seconds: float = 0) -> None:
        """Give each idle connection up to `seconds` to say QUIT."""
        closing = [*route.pool.close_idle(keep_one=keep_one) for route in self.routes]
        ends_at = time.monotonic() + seconds
        for sender in closing:
            sender.thread.join(max(0, ends_at - time.monotonic()))

    def _should_look(self) -> bool:
        age = time.monotonic() - self._looked_at
        if any(r.is_stale or (r.due.has_more and len(r.due) < r.pool.width) for r in self.routes):
            return self.lease.is_held or age > limits.RENEW_EVERY or bool(self._only)
        has_mail = any(route.due for route in self.routes)
        # Behind a hold, a look may have to pass over a whole backlog.
        rest = min(10 * self._look_took, _LOOK_AT_LEAST_EVERY)
        return age > max(_LOOK_FOR_URGENT_MAIL if has_mail else POLL, rest)

    def _look(self) -> None:
        began, now = time.monotonic(), clock.now()
        offers, offered = [], self._only or holds.ALL_MAIL
        for route in self.routes:
            route.state = transport_state.read(route.conf.name)
            if route.state.paused:  # a pause is no failure, so nothing falls back
                offered = holds.NO_MAIL
            offers.append(offered)
            offered &= holds.held(route.state) & Q(needs_own_transport=False)
        share = self.lease.share(self._own.state)
        # Only the first worker probes, and not while another's stalled hand-off may be a probe.
        probes = share[0] == 0 and not self.lease.stalled_elsewhere(self._own.state)
        # Fallbacks first, so that a probe can be taken away from them.
        for index, route in reversed(list(enumerate(self.routes))):
            later = self.routes[index + 1 :]
            if route.state.paused:
                route.forget()
            route.look(offers[index], share, later[0].state if later else None, probes=probes)
            route.is_stale = False
            for fallback in later:
                fallback.due.drop(route.spoken_for)
        self.next_at, self._seen_until = self._next_work_at(now), now
        self._looked_at = time.monotonic()
        self._look_took = self._looked_at - began

    def _next_work_at(self, now: datetime) -> datetime | None:
        if self._own.state.paused:
            return None
        times = self._next_turns(now)
        if now in times or self._only:
            return min(times, default=None)
        probes = [*filter(None, (holds.next_probe_at(route.state, now) for route in self.routes))]
        if probes and (first := due.next_due_at(self.name)) and first <= now:
            times += probes
        return min(filter(None, [*times, due.next_due_at(self.name, after=now)]), default=None)

    def _next_turns(self, now: datetime) -> list[datetime]:
        """When `RATE` lets each route that has mail send some."""
        return [limits.next_turn_at(r.conf, r.state) or now for r in self.routes if r.has_mail]

    def _has_work(self) -> bool:
        now = clock.now()
        turns = self._next_turns(now)
        # Leaving would cut a slow RATE down to one mail for each sweep or run of cron.
        if turns and min(turns) <= now + (_WAIT_FOR_RATE if self._linger else timedelta()):
            return True
        is_soon = self.next_at is not None and self._seen_until < self.next_at <= now + self._linger
        return is_soon or self._is_wanted()

    def _is_wanted(self) -> bool:
        """Whether a wake-up speaks for mail that may have committed since the last look."""
        wanted_until = self._own.state.wanted_until
        return bool(self._linger and wanted_until and wanted_until > self._seen_until)

    def _keep_lease(self, has_mail: bool, claiming: bool) -> None:
        if self._only or not self.lease.is_renewable or not (has_mail or self.is_busy):
            return
        was_stalled = self._stalled
        self._stalled = 0 if claiming else sum(len(route.pool.busy) for route in self.routes)
        own = self._own
        has_room = self.take_lease() and self.lease.share(own.state)[1] < own.conf.workers
        has_backlog = claiming and own.due.has_more
        if (has_room and has_backlog) or (self._stalled and self._stalled != was_stalled):
            self._call_for_help()

    def _wait(self) -> float:
        now = clock.now()
        return min(
            [POLL, *((at - now).total_seconds() for at in self._next_turns(now) if at > now)]
        )
