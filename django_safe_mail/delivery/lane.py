"""One transport's mail, moved by one worker."""

import time
from collections.abc import Callable
from datetime import datetime
from queue import SimpleQueue

from ..conf import TransportConf
from ..lifecycle import clock, handoffs, store
from ..lifecycle.announcements import announce
from ..lifecycle.changes import Change
from ..models import Status, TransportState
from ..transports.types import Handoff, Outcome, Verdict
from . import ledger, shared
from .backlog import Backlog, Mail
from .leases import Lease
from .ledger import Entry, Job
from .pool import Pool

_BYTES_IN_FLIGHT = 48 * 2**20
_MOST_CHANGES_AT_ONCE = 200
_LOOK_WHEN_EMPTY = 0.05
_LOOK_FOR_URGENT_MAIL = 0.25
_DOUBTS_THAT_MEAN_AN_OUTAGE = 128


Observer = Callable[[list[Change]], None]


class Lane:
    state: TransportState

    def __init__(self, conf: TransportConf, doorbell: SimpleQueue[None], observe: Observer) -> None:
        self.conf = conf
        self.lease = Lease(conf.name, "deliver", conf.workers)
        self.backlog = Backlog(conf.name)
        self.pool = Pool(conf, doorbell)
        self._observe = observe
        self._finished: list[tuple[Job, Outcome]] = []
        self._doubts_in_a_row = 0

    @property
    def is_busy(self) -> bool:
        return bool(self.pool.busy or self._finished)

    def opens_at(self) -> datetime | None:
        return shared.opens_at(self.conf, self.state)

    def step(self, *, may_claim: bool) -> None:
        """Record what has finished, and start what can. Safe to repeat after a database error."""
        self._take_news()
        may_claim = may_claim and self.lease.is_held and not self.state.paused
        if may_claim:
            self._look_if_due(urgently=not self.backlog)
        entries = self._choose() if may_claim and self.backlog and not self.opens_at() else []
        if entries or self._finished:
            self._record_and_start(entries)
        for job in self.pool.abandon_overdue():
            self._observe([*filter(None, [store.revise(job.attempt, handoffs.give_up_claim)])])
        if may_claim:
            self._get_ahead()

    def _take_news(self) -> None:
        finished, fault = self.pool.collect()
        self._finished += finished
        answered = False
        for _, outcome in finished:
            in_doubt = outcome.verdict is Verdict.UNKNOWN
            self._doubts_in_a_row = self._doubts_in_a_row + 1 if in_doubt else 0
            if outcome.verdict is Verdict.FAULT or (in_doubt and self._looks_down(outcome)):
                fault = outcome
            elif not in_doubt and outcome.verdict is not Verdict.NOT_STARTED:
                answered = True
        if fault:
            self.state = shared.back_off(self.conf.name, fault)
        elif answered and self.state.failures:
            self.state = shared.recover(self.conf.name)
            self.pool.width = self.conf.connections

    def _looks_down(self, outcome: Outcome) -> bool:
        """At full speed, a server that answers nothing would turn a whole backlog into doubt."""
        return (
            outcome.retry_after is not None
            or self.state.failures > 0
            or self._doubts_in_a_row >= _DOUBTS_THAT_MEAN_AN_OUTAGE
        )

    def _width(self) -> int:
        return 1 if self.state.failures else self.pool.width

    def _look_if_due(self, *, urgently: bool) -> None:
        age = time.monotonic() - self.backlog.read_at
        patience = _LOOK_WHEN_EMPTY if urgently else _LOOK_FOR_URGENT_MAIL
        if age > patience or (urgently and self.backlog.has_more):
            self.backlog.read(self.lease.share(self.state))

    def _choose(self) -> list[Entry]:
        """A claim for each free connection, and the changes for mail that turns out not to go."""
        free = min(len(self.pool.idle), self._width() - len(self.pool.busy), len(self.backlog))
        if free > 0 and self.conf.rate:
            free, self.state = shared.take_turns(self.conf, free)
        if free > 0 and self.state.failures > 1:
            self.backlog.put_newest_first()
        in_flight = sum(job.attempt.size for job in self.pool.busy.values())
        entries: list[Entry] = []
        while free > 0 and self.backlog and len(entries) < _MOST_CHANGES_AT_ONCE:
            if in_flight and in_flight + self.backlog.next_size() > _BYTES_IN_FLIGHT:
                break
            if (mail := self.backlog.take()) and (entry := self._prepare(mail)):
                entries.append(entry)
                if entry.job:
                    free -= 1
                    in_flight += mail.attempt.size
        return entries

    def _prepare(self, mail: Mail) -> Entry | None:
        attempt, transport = mail.attempt, self.pool.idle[-1].transport
        if instead := handoffs.withhold(attempt):
            return Entry(instead)
        if mail.message is None:
            return Entry(handoffs.refuse(attempt, "The stored message is missing or damaged."))
        if attempt.accepted_at and not transport.has_envelope:
            return Entry(handoffs.refuse(attempt, "This backend cannot send to only the rest."))
        deadline = time.monotonic() + self.conf.timeout.total_seconds()
        account = transport.account if transport.replay_window else ""
        if (claim := handoffs.claim(attempt, self.conf.timeout, account)) is None:
            return None
        envelope = attempt.addresses(Status.WAITING)
        handoff = Handoff(attempt.pk, claim.fields["token"], mail.message, envelope, deadline)
        return Entry(claim, Job(attempt, handoff))

    def _record_and_start(self, entries: list[Entry]) -> None:
        won, announced = ledger.record(self._finished, entries)
        self._finished = []
        for change, job in entries:
            if job and change in won:
                self.pool.start(job)
        announce(won)
        self._observe(won + announced)

    def _get_ahead(self) -> None:
        """Use the time while the connections are busy."""
        if len(self.backlog) < self.conf.connections and self.backlog.has_more:
            self._look_if_due(urgently=True)
        backing_off = self.state.retry_at and self.state.retry_at > clock.now()
        if self.backlog and not backing_off:
            self.pool.grow_to(min(self._width(), len(self.pool.busy) + len(self.backlog)))
            self.backlog.load_ahead(self.conf.connections)
