"""Asking about uncertain mail: replays and look-ups, within a finite budget."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from ..models import EmailAttempt, EventKind, State, Status
from ..storage import clock
from ..transports.types import Evidence, Fate, Outcome, Verdict
from .changes import Change, change, jittered
from .evidence import apply_evidence, storable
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
    return change(
        attempt, EventKind.REPLAYING, was_replayed=True, replay_until=until, check_at=until
    )


def end_replay(
    attempt: EmailAttempt,
    hold: datetime,
    envelope: Sequence[str],
    outcome: Outcome,
    *,
    counts: bool = True,
) -> Change:
    """A refusal here is about the replay, and proves nothing about the first try."""
    answers = {address: outcome.answer_for(address) for address in envelope}
    found = [
        Evidence(address, provider_id=answer.provider_id)
        for address, answer in answers.items()
        if answer.verdict is Verdict.ACCEPTED
    ]
    fields = _next_check(attempt, counts=counts)
    if attempt.replay_until == hold:
        fields["replay_until"] = None
    if outcome.verdict in (Verdict.PERMANENT, Verdict.UNEXPLAINED):
        # The provider may remember the key of a refused replay. A later replay would then get
        # "duplicate", which we read as "sent". So stop replaying.
        fields["fingerprint"] = ""
    return apply_evidence(attempt, EventKind.REPLAYED, found, **fields).noting(
        **outcome_detail(outcome)
    )


def end_lookup(
    attempt: EmailAttempt, found: Sequence[Evidence], failure: str, *, counts: bool = True
) -> Change:
    made = apply_evidence(
        attempt, EventKind.LOOKED_UP, found, **_next_check(attempt, counts=counts)
    )
    reply = storable(attempt, failure)
    if any(evidence.fate is not Fate.REJECTED for evidence in found):
        return made.noting(result="found", reply=reply)
    if failure:
        return made.noting(result="failed", reply=reply)
    return made.noting(result="not found", reply="It rejected a try." if found else "")


def put_off(attempt: EmailAttempt, reason: str) -> Change:
    return change(attempt, EventKind.UNASKABLE, **_next_check(attempt)).noting(reply=reason)


def stop_asking(attempt: EmailAttempt) -> Change:
    return change(attempt, EventKind.UNASKABLE, check_at=None)


def _next_check(attempt: EmailAttempt, *, counts: bool = True) -> dict[str, Any]:
    """A look-up and the replay that follows it count as one check."""
    if attempt.state != State.UNCERTAIN:
        return {}
    made = max(attempt.provider_checks + counts, 1)
    check_at = None if made > len(_PAUSES) else clock.now() + jittered(_PAUSES[made - 1])
    return {"provider_checks": made, "check_at": check_at}
