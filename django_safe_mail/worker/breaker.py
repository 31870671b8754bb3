"""When a transport, or one sender on it, is held, and when the next probe may go.

A hold keeps a backlog from being refused for a fault of the account, and from turning into doubt
on a server that never answers. Only a try that is accepted ends it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from ..models import TransportState
from ..models.breaker import ALL_SENDERS, Breaker, Cause
from ..outages import log_hold_changes
from ..storage import clock
from ..text import one_line, without_addresses
from ..transports.types import Outcome, Verdict
from . import transport_state

REFUSALS_IN_A_ROW = 3
LOST_IN_A_ROW = 8
LOST_IN_A_ROW_WITH_REPLAYS = 128
NEW_MAIL_PROBES_AFTER = timedelta(seconds=30)
_SENDERS_IN_A_ROW = 5
_MOST_SENDERS = 200
_LONGEST_PAUSE, _LONGEST_AFTER_A_FAULT = 600, 60
_MOST_TELLING_FIRST = [
    *(Verdict.ACCEPTED, Verdict.UNKNOWN, Verdict.FAULT, Verdict.UNEXPLAINED),
    *(Verdict.TEMPORARY, Verdict.PERMANENT, Verdict.BUSY, Verdict.NOT_STARTED),
]

Breakers = dict[str, Breaker]


class Try(NamedTuple):
    outcome: Outcome
    recipients: Iterable[str] = ()
    sender: str = ""
    refused_at: datetime | None = None
    """When the mail was refused before."""

    @property
    def verdict(self) -> Verdict:
        verdicts = {self.outcome.answer_for(address).verdict for address in self.recipients}
        return min(verdicts or [self.outcome.verdict], key=_MOST_TELLING_FIRST.index)


def count(state: TransportState, tries: Sequence[Try], lost_in_a_row: int) -> TransportState:
    """`lost_in_a_row` lost answers hold the transport. Returns the state, which may be the same."""
    if _after(state.breakers, tries, lost_in_a_row) == state.breakers:
        return state  # as with nearly all accepted mail, which must cost no query
    before: Breakers = {}

    def edit(current: TransportState) -> dict[str, Breakers]:
        nonlocal before
        before = current.breakers
        return {"breakers": _after(before, tries, lost_in_a_row)}

    state = transport_state.update(state.name, edit)
    log_hold_changes(state.name, before, state.breakers)
    return state


def end_doubt(name: str) -> None:
    """A replay or a look-up showed that the mail does arrive, though its answers were lost."""
    state = transport_state.read(name)
    if (whole := state.breakers.get(ALL_SENDERS)) and whole.cause in ("", Cause.LOST_ANSWERS):
        count(state, [Try(Outcome(Verdict.ACCEPTED, ""), sender=ALL_SENDERS)], 1)


def new_mail_probes_at(hold: Breaker) -> datetime:
    """A run of bad addresses looks just like a suspended account, and must not keep new mail."""
    assert hold.probe_at is not None
    if hold.cause == Cause.FAULT:
        return hold.probe_at
    return min(hold.probe_at, hold.tried_at + NEW_MAIL_PROBES_AFTER)


def _after(breakers: Breakers, tries: Sequence[Try], lost_in_a_row: int) -> Breakers:
    breakers, now = dict(breakers), clock.now()
    for made in tries:
        verdict, whole = made.verdict, breakers.get(ALL_SENDERS)
        if verdict is Verdict.ACCEPTED:
            breakers.pop(made.sender.lower(), None)
            if whole and not _was_asked_to_wait(whole, now):
                breakers.pop(ALL_SENDERS, None)
        elif verdict not in (Verdict.BUSY, Verdict.NOT_STARTED):
            whole = _transport_after(whole or Breaker(now, now), made, now, lost_in_a_row)
            if verdict is Verdict.UNEXPLAINED:
                sender = made.sender.lower()
                breakers[sender] = _sender_after(breakers.get(sender, Breaker(now, now)), made, now)
                struck = [b for s, b in breakers.items() if s != ALL_SENDERS and b.strikes]
                if (
                    whole.holds
                    or sum(b.tried_at >= whole.since for b in struck) >= _SENDERS_IN_A_ROW
                ):
                    whole = _held(whole, Cause(whole.cause or Cause.REFUSALS), now)
            breakers[ALL_SENDERS] = whole
    # A site that gives each mail a sender of its own would otherwise grow the row without end.
    newest = sorted(breakers, key=lambda s: (breakers[s].holds, breakers[s].tried_at))
    return {sender: breakers[sender] for sender in newest[-_MOST_SENDERS:]}


def _transport_after(whole: Breaker, made: Try, now: datetime, lost_in_a_row: int) -> Breaker:
    verdict, asked_for = made.verdict, made.outcome.retry_after
    whole = _noted(whole, made.outcome, now)
    if verdict is Verdict.FAULT or (verdict is Verdict.UNKNOWN and asked_for is not None):
        if asked_for:
            whole = replace(whole, retry_after=now + timedelta(seconds=asked_for))
        # After a 503, each probe may leave one more mail for a person to settle.
        is_costly = verdict is Verdict.UNKNOWN and lost_in_a_row < LOST_IN_A_ROW_WITH_REPLAYS
        longest = _LONGEST_PAUSE if is_costly else _LONGEST_AFTER_A_FAULT
        # A probe that hangs keeps its mail, so a fallback needs time to connect between two.
        shortest = made.outcome.timings.get("total", 0)
        return _held(whole, Cause.FAULT, now, shortest, longest)
    if verdict is Verdict.UNKNOWN:
        whole = replace(whole, strikes=whole.strikes + 1)
        trips = whole.holds or whole.strikes >= lost_in_a_row
        return _held(whole, Cause.LOST_ANSWERS, now) if trips else whole
    if whole.cause == Cause.FAULT and not _was_asked_to_wait(whole, now):
        return replace(whole, cause="", pauses=0, probe_at=None)  # it answers again
    return whole


def _sender_after(own: Breaker, made: Try, now: datetime) -> Breaker:
    # A mail that is refused again, though its sender's other mail has gone in between, says
    # nothing of the account. Otherwise three bad addresses would renew the hold for days.
    is_strike = made.refused_at is None or (own.tries > 0 and made.refused_at >= own.since)
    own = replace(_noted(own, made.outcome, now), strikes=own.strikes + is_strike)
    return _held(own, Cause.REFUSALS, now) if own.strikes >= REFUSALS_IN_A_ROW else own


def _noted(breaker: Breaker, outcome: Outcome, now: datetime) -> Breaker:
    reply = one_line(without_addresses(outcome.reply), 300)
    return replace(breaker, tries=breaker.tries + 1, tried_at=now, phase=outcome.phase, reply=reply)


def _held(
    breaker: Breaker,
    cause: Cause,
    now: datetime,
    shortest: float = 0,
    longest: int = _LONGEST_PAUSE,
) -> Breaker:
    pauses, probe_at = breaker.pauses, breaker.probe_at
    if probe_at is None or probe_at <= now:  # hand-offs that fail together lengthen it once
        seconds = min(max(2 ** min(pauses, 10), shortest), longest)
        pauses, probe_at = pauses + 1, now + timedelta(seconds=seconds)
    probe_at = max(probe_at, breaker.retry_after or now)
    return replace(breaker, cause=cause.value, pauses=pauses, probe_at=probe_at)


def _was_asked_to_wait(breaker: Breaker, now: datetime) -> bool:
    return breaker.retry_after is not None and breaker.retry_after > now
