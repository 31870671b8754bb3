"""One way out for a transport's mail: that transport itself, or a fallback."""

import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db.models import Q

from ..announcements import announce
from ..conf import TransportConf
from ..lifecycle import handoffs, store
from ..lifecycle.changes import Change, Observer
from ..models import TransportState
from ..models.breaker import Cause
from ..storage import clock
from ..transports.factory import make_transport
from . import breaker, claims, holds, limits, recording, transport_state
from .due import DueMail
from .recording import Answered, Entry
from .senders import Pool

_NO_CHAINING_FOR = timedelta(hours=1)


class Route:
    state: TransportState

    def __init__(
        self,
        transport: str,
        conf: TransportConf,
        wake_loop: Callable[[object], None],
        observe: Observer,
    ) -> None:
        self._transport, self.conf, self._observe = transport, conf, observe
        connections, self._lost_in_a_row = _widths(conf)
        self.pool = Pool(conf, connections, wake_loop)
        self.due = DueMail(transport)
        self.is_stale = False
        """What it has read ahead may no longer be what should go next."""
        self._probe: UUID | None = None
        self._uncounted: list[breaker.Try] = []
        self._answers: list[Answered] = []
        self._unannounced: deque[Change] = deque()

    @property
    def is_busy(self) -> bool:
        return bool(self.pool.busy or self._answers or self._unannounced)

    @property
    def has_mail(self) -> bool:
        return bool(self.due or self.pool.chained)

    @property
    def spoken_for(self) -> set[UUID]:
        """Mail that is still queued, and that no other connection or route is to take."""
        chained = {mail.attempt.pk for mail in self.pool.chained}
        return chained | {self._probe} if self._probe else chained

    def look(
        self, offered: Q, share: tuple[int, int], fallback: TransportState | None, *, probes: bool
    ) -> None:
        """Read ahead in the `offered` mail, which is what no earlier route can send."""
        # Mail that is chained behind a stalled hand-off is better off on another connection.
        self.pool.unchain(after=limits.RENEW_EVERY)
        unreachable = self._unreachable()
        # One probe at a time: the next waits for the answer to the last.
        if not any(sending.job.attempt.pk == self._probe for sending in self.pool.busy.values()):
            self._probe = None
        entries = []
        if probes and self._probe is None:
            first_of = partial(self.due.first_of, skip=unreachable)
            if probe := holds.find_probe(first_of, offered, self.state, fallback):
                self._probe, entries = probe.id, [probe]
        taken = self.spoken_for
        unheld = self.due.read(offered & ~holds.held(self.state), share, unreachable)
        self.due.replace(entries + [entry for entry in unheld if entry.id not in taken])

    def forget(self) -> None:
        self.due.replace()
        self.due.has_more = False
        self.pool.unchain()

    def step(self, may_claim: Callable[[], bool], most: int) -> bool:
        """Collect, record and claim, start. Returns whether it did any of that.

        It is safe to repeat after a database error. `most` caps the hand-offs at once.
        """
        self._collect()
        claiming = may_claim() and not self._unannounced and not self.is_stale
        starts, instead = self._choose(most) if claiming else ([], [])
        if not may_claim():  # asked again, since a callback may have taken long
            starts = []
            self.pool.unchain()
        progressed = bool(self._unannounced)
        if starts or instead or self._answers:
            progressed = self._record_and_start(starts, instead)
        self.pool.close_unchained()
        for job in self.pool.abandon_overdue():
            self._observe([*filter(None, [store.revise(job.attempt, handoffs.give_up_claim)])])
        self._announce()
        if claiming and self.due:  # use the time while the connections are busy
            self.pool.grow_to(min(most, len(self.pool.busy) + len(self.due)))
            self.due.load_ahead(self.pool.width)
        return progressed

    def _unreachable(self) -> set[str]:
        """Nothing more is claimed in a database until it has taken the answers in hand."""
        return {answered.job.attempt.database for answered in self._answers}

    def _collect(self) -> None:
        answers, fault = self.pool.collect_answers(), self.pool.collect_opened()
        self._answers += answers
        self._uncounted += [
            breaker.Try(outcome, job.handoff.recipients, job.attempt.sender, job.attempt.refused_at)
            for job, outcome, _ in answers
        ] + ([breaker.Try(fault)] if fault else [])
        if self._uncounted:
            self._count()
        if any(answered.outcome.chaining_failed for answered in answers):
            again_at = clock.now() + _NO_CHAINING_FOR
            self.state = transport_state.set_fields(self.conf.name, chain_again_at=again_at)

    def _count(self) -> None:
        before = self.state.holds
        self.state = breaker.count(self.state, self._uncounted, self._lost_in_a_row)
        self._uncounted = []
        if (after := self.state.holds) != before:
            self.is_stale = True
            self.forget()
            for sender in after.keys() - before.keys():
                if after[sender].cause == Cause.REFUSALS:
                    holds.refund_run(self._transport, sender, after[sender])

    def _choose(self, most: int) -> tuple[list[claims.Start], list[Change]]:
        room = min(most, self.pool.width) - len(self.pool.busy)
        free = min(room, len(self.pool.idle))
        if free <= 0 or not self.has_mail or limits.next_turn_at(self.conf, self.state):
            return [], []
        if self.conf.rate:
            free, self.state = limits.take_turns(self.conf, min(free, len(self.due)))
        chooser = claims.Chooser(self.due, self.pool, has_answers=bool(self._answers))
        return chooser.choose(free, room, chains=self._may_chain()), chooser.instead

    def _may_chain(self) -> bool:
        again_at = self.state.chain_again_at
        has_failed = again_at is not None and again_at > clock.now()
        # Under RATE a mail has to wait for its turn, and an envelope cannot.
        return self.conf.chaining and not self.conf.rate and not has_failed

    def _record_and_start(self, starts: list[claims.Start], instead: list[Change]) -> bool:
        """Returns False if a database is out of reach."""
        hold_on = self.state.hold_on
        answers = [a._replace(held=bool(hold_on(a.job.attempt.sender))) for a in self._answers]
        claimed = [(start, entry) for start in starts if (entry := claims.claim(start))]
        entries = [*map(Entry, instead), *(entry for _, entry in claimed)]
        won, self._answers = recording.record(answers, entries)
        self._unannounced += won
        lost = {entry.change for entry in entries}.difference(won)
        for start, (change, job) in claimed:
            if job and change not in lost:
                self.pool.start(start.sender, job, start.following)
        if lost:
            self.due.lost |= {(change.attempt.pk, change.attempt.version) for change in lost}
            self.due.has_more = True
        if unreachable := self._unreachable():
            self.due.drop_databases(unreachable)
        return not self._answers

    def _announce(self) -> None:
        ends_at = time.monotonic() + claims.TURN
        while self._unannounced and time.monotonic() < ends_at:
            announce([change := self._unannounced.popleft()])
            self._observe([change])


def _widths(conf: TransportConf) -> tuple[int, int]:
    """How many connections to open, and how many lost answers in a row hold the transport."""
    try:
        transport = make_transport(conf)
    except Exception:
        return 1, 1  # opening a connection will report the error
    connections = conf.connections or transport.default_connections
    if transport.replay_window:  # replays will settle the doubt, so mail had better keep moving
        return connections, breaker.LOST_IN_A_ROW_WITH_REPLAYS
    return connections, min(max(connections, breaker.REFUSALS_IN_A_ROW), breaker.LOST_IN_A_ROW)
