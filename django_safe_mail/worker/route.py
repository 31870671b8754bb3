"""One way out for a transport's mail: that transport itself, or a fallback."""

import time
from collections import deque
from collections.abc import Callable, Collection
from datetime import timedelta
from uuid import UUID

from django.db.models import Q

from ..announcements import announce
from ..conf import TransportConf
from ..lifecycle import handoffs, store
from ..lifecycle.changes import Change, Observer
from ..models import TransportState
from ..models.breaker import ALL_SENDERS, Cause
from ..storage import clock
from ..transports.factory import make_transport
from . import breaker, claims, holds, limits, recording, transport_state
from .due import DueMail, Mail
from .recording import Answered, Entry
from .senders import Pool, Sender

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
        self._chained: dict[Sender, tuple[Mail, float]] = {}
        """The mail whose envelope a connection has sent ahead, and when it was chosen."""

    @property
    def is_busy(self) -> bool:
        return bool(self.pool.busy or self._answers or self._unannounced)

    @property
    def has_mail(self) -> bool:
        return bool(self.due or self._chained)

    @property
    def spoken_for(self) -> set[UUID]:
        """Mail that is still queued, and that no other connection or route is to take."""
        return {mail.attempt.pk for mail, _ in self._chained.values()} | {
            *filter(None, [self._probe])
        }

    def look(self, offered: Q, share: tuple[int, int], fallback: TransportState | None) -> None:
        """Read ahead in the `offered` mail, which is what no earlier route can send."""
        # Mail that is chained behind a stalled hand-off is better off on another connection.
        too_old = time.monotonic() - limits.RENEW_EVERY
        self._chained = {s: chained for s, chained in self._chained.items() if chained[1] > too_old}
        unreachable = {answered.job.attempt.database for answered in self._answers}
        entries = self.due.read(offered & ~holds.held(self.state), share, unreachable)
        # One probe at a time, across all workers.
        if not any(sending.job.attempt.pk == self._probe for sending in self.pool.busy.values()):
            self._probe = None
        taken = self.spoken_for
        entries = [entry for entry in entries if entry.id not in taken]
        may_probe = self._probe is None and share[0] == 0 and not unreachable
        if may_probe and (
            probe := holds.find_probe(self._transport, offered, self.state, fallback)
        ):
            self._probe, entries = probe.id, [probe, *entries]
        self.due.replace(entries)

    def forget(self, ids: Collection[UUID] | None = None) -> None:
        if ids is None:
            self.due.replace()
            self.due.has_more, self._chained = False, {}
        elif ids:
            self.due.drop(ids)

    def step(self, may_claim: Callable[[], bool], most: int) -> bool:
        """Collect, record and claim, start. Returns whether it did any of that.

        It is safe to repeat after a database error. `most` caps the hand-offs at once.
        """
        self._collect()
        claiming = may_claim() and not self._unannounced and not self.is_stale
        starts, entries = self._choose(may_claim, most) if claiming else ({}, [])
        progressed = bool(entries or self._answers or self._unannounced)
        if entries or self._answers:
            progressed = self._record_and_start(starts, entries)
        for sender in [sender for sender in self.pool.idle if sender.sent_ahead]:
            if sender not in self._chained or not may_claim():
                self._chained.pop(sender, None)
                self.pool.discard(sender)
        for job in self.pool.abandon_overdue():
            self._observe([*filter(None, [store.revise(job.attempt, handoffs.give_up_claim)])])
        self._announce()
        if claiming and self.due:  # use the time while the connections are busy
            self.pool.grow_to(min(most, len(self.pool.busy) + len(self.due)))
            self.due.load_ahead(self.pool.width)
        return progressed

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
        for sender in [
            s for s in self._chained if s not in self.pool.busy and s not in self.pool.idle
        ]:
            del self._chained[sender]  # its connection has closed
            self.due.has_more = True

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

    def _choose(
        self, may_claim: Callable[[], bool], most: int
    ) -> tuple[dict[Change, Sender], list[Entry]]:
        """A claim for each free connection, and the changes for mail that turns out not to go."""
        room = min(most, self.pool.width) - len(self.pool.busy)
        free = sorted(self.pool.idle, key=lambda sender: sender not in self._chained)[
            : max(room, 0)
        ]
        if not (free and self.has_mail) or limits.next_turn_at(self.conf, self.state):
            return {}, []
        if self.conf.rate:
            turns, self.state = limits.take_turns(self.conf, min(len(free), len(self.due)))
            free = free[:turns]
        in_flight = sum(sending.job.attempt.size for sending in self.pool.busy.values())
        in_flight += sum(mail.attempt.size for mail, _ in self._chained.values())
        chooser = claims.Chooser(self.due, self.conf, in_flight, bool(self._answers))
        chosen = {}
        for sender in free:
            if (
                mail := self._chained.pop(sender)[0]
                if sender in self._chained
                else chooser.take(sender)
            ):
                chosen[sender] = mail
        following = {
            sender: chooser.take(sender, to_chain=True)
            for sender in chosen
            if len(self.due) > room - len(chosen) and self._may_chain(sender)
        }
        starts, entries = {}, [Entry(change) for change in chooser.instead]
        for sender, mail in chosen.items() if may_claim() else ():  # a callback may have been slow
            if entry := claims.claim(sender, mail, next_mail := following.get(sender)):
                starts[entry.change] = sender
                entries.append(entry)
                if next_mail:
                    self._chained[sender] = next_mail, time.monotonic()
        return starts, entries

    def _may_chain(self, sender: Sender) -> bool:
        again_at = self.state.chain_again_at
        # Under RATE a mail has to wait for its turn, and an envelope cannot.
        is_allowed = self.conf.chaining and not self.conf.rate and sender.transport.can_chain
        return (
            is_allowed
            and ALL_SENDERS not in self.state.holds
            and not (again_at and again_at > clock.now())
        )

    def _record_and_start(self, starts: dict[Change, Sender], entries: list[Entry]) -> bool:
        answers = self._answers
        if self.state.breakers:
            answers = [
                a._replace(held=bool(self.state.hold_on(a.job.attempt.sender))) for a in answers
            ]
        won, self._answers = recording.record(answers, entries)
        held = set(won)
        for change, job in entries:
            if change not in held:
                self.due.lost.add((change.attempt.pk, change.attempt.version))
                self.due.has_more = True
            if job and change in held:
                self.pool.start(starts[change], job)
            elif job:
                self._chained.pop(starts[change], None)
        self._unannounced += won
        if self._answers:
            self.forget()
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
    return connections, max(connections, breaker.REFUSALS_IN_A_ROW)
