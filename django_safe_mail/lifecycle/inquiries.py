"""Asking about uncertain mail: replays and look-ups, within a finite budget."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from ..models import EmailAttempt, EventKind, State, Status
from ..transports.types import Evidence, Outcome, Verdict
from . import clock
from .changes import Change, change, jittered
from .evidence import weigh
from .handoffs import fingerprint, outcome_detail

_PAUSES = [timedelta(minutes=m) for m in (1, 2, 4, 10, 30, 60, 120, 240, 480)]
_USABLE_SHARE_OF_WINDOW = 0.9


def replay_envelope(
    attempt: EmailAttempt, account: str, window: float | None
) -> tuple[str, ...] | None:
    """The recipients of the hand-off in doubt, if the provider would know it for the same one."""
    if not window or not attempt.fingerprint or attempt.state != State.UNCERTAIN:
        return None
    if clock.now() >= min(replay_closes_at(attempt, window), attempt.expires_at):
        return None
    # A webhook may have settled some of them since.
    for statuses in ([Status.UNKNOWN], [Status.UNKNOWN, Status.ACCEPTED]):
        envelope = attempt.addresses(*statuses)
        if fingerprint(attempt, envelope, account) == attempt.fingerprint:
            return envelope
    return None


def replay_closes_at(attempt: EmailAttempt, window: float) -> datetime:
    closes_at: datetime = attempt.handoff_started_at + timedelta(
        seconds=window * _USABLE_SHARE_OF_WINDOW
    )
    return closes_at


def is_being_replayed(attempt: EmailAttempt) -> bool:
    return attempt.replay_until is not None and attempt.replay_until > clock.now()


def begin_replay(attempt: EmailAttempt, timeout: timedelta) -> Change:
    until = clock.now() + 2 * timeout
    return change(attempt, EventKind.REPLAYING, replay_until=until, due_at=until)


def end_replay(
    attempt: EmailAttempt, hold: datetime, envelope: Sequence[str], outcome: Outcome
) -> Change:
    """A refusal here is about the replay, and proves nothing about the first try."""
    answers = {address: outcome.answer_for(address) for address in envelope}
    found = [
        Evidence(address, provider_id=answer.provider_id)
        for address, answer in answers.items()
        if answer.verdict is Verdict.ACCEPTED
    ]
    fields = _next_inquiry(attempt)
    if attempt.replay_until == hold:
        fields["replay_until"] = clock.now()
    if outcome.verdict is Verdict.PERMANENT:
        fields["fingerprint"] = ""  # it may have used up the key, and the next would pass for a hit
    return weigh(attempt, EventKind.REPLAYED, found, **fields).noting(**outcome_detail(outcome))


def end_lookup(
    attempt: EmailAttempt, found: Sequence[Evidence], failure: str, *, counts: bool
) -> Change:
    made = weigh(attempt, EventKind.LOOKED_UP, found, **(_next_inquiry(attempt) if counts else {}))
    return made.noting(
        result="found" if found else "failed" if failure else "not found", reply=failure
    )


def put_off(attempt: EmailAttempt, reason: str) -> Change:
    return change(attempt, EventKind.UNASKABLE, **_next_inquiry(attempt)).noting(reply=reason)


def stop_asking(attempt: EmailAttempt) -> Change:
    return change(attempt, EventKind.UNASKABLE, due_at=None)


def _next_inquiry(attempt: EmailAttempt) -> dict[str, Any]:
    if attempt.state != State.UNCERTAIN:
        return {}
    spent = attempt.inquiries >= len(_PAUSES)
    due_at = None if spent else clock.now() + jittered(_PAUSES[attempt.inquiries])
    return {"inquiries": attempt.inquiries + 1, "due_at": due_at}
