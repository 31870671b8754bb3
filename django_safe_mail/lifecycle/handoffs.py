"""From queued to a result: the claim, the outcome, and the claim that nobody came back for."""

import hashlib
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from ..conf import get_conf
from ..logs import log_failure
from ..models import EmailAttempt, EventKind, Recipient, State, Status
from ..models.attempt import WAITING_STATES
from ..text import describe, one_line
from ..transports.types import Outcome, Verdict
from . import clock
from .changes import Change, change, close, jittered, restate

_STATUS_AFTER = {
    Verdict.ACCEPTED: Status.ACCEPTED,
    Verdict.UNKNOWN: Status.UNKNOWN,
    Verdict.PERMANENT: Status.REFUSED,
    Verdict.TEMPORARY: Status.WAITING,
    Verdict.FAULT: Status.WAITING,
    Verdict.NOT_STARTED: Status.WAITING,
}
_LONGEST_POSTPONEMENT = 900


def fingerprint(attempt: EmailAttempt, envelope: Iterable[str], account: str) -> str:
    return hashlib.sha256(repr((attempt.sha256, sorted(envelope), account)).encode()).hexdigest()


def claim(attempt: EmailAttempt, timeout: timedelta, replay_account: str = "") -> Change | None:
    now = clock.now()
    if attempt.state != State.QUEUED or not attempt.due_at <= now < attempt.expires_at:
        return None
    envelope = attempt.addresses(Status.WAITING)
    return change(
        attempt,
        EventKind.CLAIMED,
        state=State.CLAIMED,
        token=uuid4(),
        awaits_result=True,
        fingerprint=replay_account and fingerprint(attempt, envelope, replay_account),
        tries=attempt.tries + 1,
        handoff_started_at=now,
        due_at=now + 2 * timeout,
    )


def report(
    attempt: EmailAttempt, token: UUID, envelope: Iterable[str], outcome: Outcome
) -> Change | None:
    """The claim holder's own result, which counts once, however late it comes."""
    if attempt.token != token or not attempt.awaits_result:
        return None
    # A replay may have sent what the first try did not, and a closed mail stays closed.
    only_good_news = bool(attempt.replay_until or attempt.settled_at)
    offered = set(envelope)
    recipients = tuple(
        _after(recipient, outcome, only_good_news) if recipient.address in offered else recipient
        for recipient in attempt.recipients
    )
    statuses = {recipient.status for recipient in recipients}
    fields: dict[str, Any] = {"recipients": recipients, "awaits_result": False}
    if attempt.settled_at or (only_good_news and Status.UNKNOWN not in statuses):
        made = close(attempt, EventKind.REPORTED, State(attempt.state), **fields)
    elif Status.UNKNOWN in statuses:
        made = change(attempt, EventKind.REPORTED, state=State.UNCERTAIN, **fields)
    elif Status.WAITING in statuses and (retry := _retry(attempt, recipients, outcome)):
        made = change(attempt, EventKind.REPORTED, state=State.QUEUED, **fields, **retry)
    else:
        made = close(attempt, EventKind.REPORTED, State.REFUSED, **fields)
    return made.noting(**outcome_detail(outcome))


def outcome_detail(outcome: Outcome) -> dict[str, Any]:
    refusals = {a: n.reply for a, n in outcome.answers.items() if n.verdict != Verdict.ACCEPTED}
    return {
        "verdict": outcome.verdict.value,
        "phase": outcome.phase,
        "reply": outcome.reply,
        "tls": outcome.tls,
        "timings": outcome.timings,
        "refusals": dict(list(refusals.items())[:20]) or None,
    }


def _after(recipient: Recipient, outcome: Outcome, only_good_news: bool) -> Recipient:
    verdict, reply, provider_id = outcome.answer_for(recipient.address)
    if verdict is Verdict.ACCEPTED:
        reply = recipient.reply if recipient.bounced_at else ""
        provider_id = provider_id[:255] or recipient.provider_id
        return recipient._replace(status=Status.ACCEPTED, reply=reply, provider_id=provider_id)
    if only_good_news or recipient.status == Status.ACCEPTED:
        return recipient
    return recipient._replace(
        status=_STATUS_AFTER[verdict], reply=reply[:300], provider_id=provider_id[:255]
    )


def _retry(
    attempt: EmailAttempt, recipients: tuple[Recipient, ...], outcome: Outcome
) -> dict[str, Any] | None:
    """When to try the waiting recipients again. None if the retries are used up."""
    now = clock.now()
    asked_for = timedelta(seconds=outcome.retry_after or 0)
    waiting = [r.address for r in recipients if r.status == Status.WAITING]
    if all(outcome.answer_for(address).verdict is not Verdict.TEMPORARY for address in waiting):
        if outcome.verdict is Verdict.NOT_STARTED or outcome.phase == "connect":
            return {"due_at": now}
        # Perhaps this very mail causes the fault, so the others go first.
        pause = timedelta(seconds=min(2 ** min(attempt.tries, 20), _LONGEST_POSTPONEMENT))
        return {"due_at": now + max(asked_for, pause)}
    # A server that takes only so many recipients at a time is not refusing the rest.
    retries = 0 if outcome.verdict is Verdict.ACCEPTED else attempt.retries
    if (due_at := retry_time(attempt, retries)) is None:
        return None
    return {"due_at": max(due_at, now + asked_for), "retries": retries + 1}


def retry_time(attempt: EmailAttempt, retries: int) -> datetime | None:
    delays = get_conf().retry_delays_for(attempt.purpose)
    return clock.now() + jittered(delays[retries]) if retries < len(delays) else None


def doubt(attempt: EmailAttempt, kind: EventKind, **fields: Any) -> Change:
    """Nobody knows any longer what became of the waiting recipients."""
    recipients = restate(attempt.recipients, Status.WAITING, Status.UNKNOWN)
    if recipients and all(recipient.status != Status.UNKNOWN for recipient in recipients):
        return close(attempt, kind, State.SENT, **fields)  # a webhook got here first
    return change(attempt, kind, state=State.UNCERTAIN, recipients=recipients, **fields)


def give_up_claim(attempt: EmailAttempt) -> Change | None:
    if attempt.state != State.CLAIMED or attempt.due_at > clock.now():
        return None
    return doubt(attempt, EventKind.STALE)


def expire(attempt: EmailAttempt) -> Change | None:
    if attempt.state not in WAITING_STATES or attempt.expires_at > clock.now():
        return None
    return close(attempt, EventKind.EXPIRED, State.EXPIRED)


def refuse(attempt: EmailAttempt, reason: str) -> Change:
    return close(attempt, EventKind.UNSENDABLE, State.REFUSED).noting(reply=one_line(reason))


def is_still_valid(attempt: EmailAttempt) -> bool:
    ask = get_conf().purpose(attempt.purpose).still_valid
    return ask is None or bool(ask(attempt))


def withhold(attempt: EmailAttempt) -> Change | None:
    """The change to make in place of a claim, if the mail must not go now."""
    if expired := expire(attempt):
        return expired
    try:
        if is_still_valid(attempt):
            return None
    except Exception as error:
        log_failure(f"still_valid for {attempt.pk}", error)
        reason = one_line(f"still_valid raised {describe(error)}")
        if (due_at := retry_time(attempt, attempt.retries)) is None:
            return refuse(attempt, reason)
        put_off = change(attempt, EventKind.UNSENDABLE, due_at=due_at, retries=attempt.retries + 1)
        return put_off.noting(reply=reason)
    return close(attempt, EventKind.CANCELLED, State.CANCELLED).noting(reply="No longer valid.")
