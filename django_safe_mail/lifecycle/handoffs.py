"""From queued to a result: the claim, the outcome, and the claim that nobody came back for."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from ..conf import get_conf
from ..logs import log_failure
from ..models import EmailAttempt, EventKind, Recipient, State, Status
from ..models.attempt import WAITING_STATES
from ..storage import clock, watchdog
from ..text import describe, one_line
from ..transports.types import Outcome, Verdict
from . import blocks
from .changes import Change, change, close, jittered, restate

_STATUS_AFTER = {
    Verdict.ACCEPTED: Status.ACCEPTED,
    Verdict.UNKNOWN: Status.UNKNOWN,
    Verdict.PERMANENT: Status.REFUSED,
    Verdict.TEMPORARY: Status.WAITING,
    Verdict.UNEXPLAINED: Status.WAITING,
    Verdict.BUSY: Status.WAITING,
    Verdict.FAULT: Status.WAITING,
    Verdict.NOT_STARTED: Status.WAITING,
}
_LONGEST_POSTPONEMENT = 60


def fingerprint(attempt: EmailAttempt, envelope: Iterable[str], account: str) -> str:
    return hashlib.sha256(repr((attempt.sha256, sorted(envelope), account)).encode()).hexdigest()


def claim(
    attempt: EmailAttempt,
    token: UUID,
    timeout: timedelta,
    replay_account: str = "",
    route: str = "",
) -> Change | None:
    """`route` is the transport that makes the try, if that is not the mail's own."""
    now = clock.now()
    if attempt.state != State.QUEUED or not attempt.due_at <= now < attempt.expires_at:
        return None
    envelope, route = attempt.addresses(Status.WAITING), route or attempt.transport
    return change(
        attempt,
        EventKind.CLAIMED,
        state=State.CLAIMED,
        claim_token=token,
        handoff_transport=route,
        awaits_result=True,
        fingerprint=replay_account and fingerprint(attempt, envelope, replay_account),
        tries=attempt.tries + 1,
        handoff_started_at=now,
        claim_expires_at=now + 2 * timeout,
    ).noting(transport=route)


def report(
    attempt: EmailAttempt,
    token: UUID,
    envelope: Iterable[str],
    outcome: Outcome,
    *,
    held: bool = False,
) -> Change | None:
    """The claim holder's own result, which counts once, however late it comes.

    `held` says that the breaker holds the mail's sender, so that the try costs no retry.
    """
    if attempt.claim_token != token or not attempt.awaits_result:
        return None
    # A replay may have sent what the first try did not, and a closed mail stays closed.
    only_good_news = attempt.was_replayed or bool(attempt.settled_at)
    offered = set(envelope)
    fields: dict[str, Any] = {"awaits_result": False}
    on_fallback = attempt.handoff_transport != attempt.transport
    if on_fallback and (outcome.verdict, outcome.phase) == (Verdict.PERMANENT, "prepare"):
        # The fallback's backend lacks something that the mail uses, such as a second Reply-To.
        outcome = replace(outcome, verdict=Verdict.NOT_STARTED, answers={})
        fields["needs_own_transport"] = True
    recipients = tuple(
        _after(recipient, outcome, only_good_news) if recipient.address in offered else recipient
        for recipient in attempt.recipients
    )
    statuses = {recipient.status for recipient in recipients}
    fields["recipients"] = recipients
    if attempt.settled_at or (only_good_news and Status.UNKNOWN not in statuses):
        made = close(attempt, EventKind.REPORTED, State(attempt.state), **fields)
    elif Status.UNKNOWN in statuses:
        made = change(attempt, EventKind.REPORTED, state=State.UNCERTAIN, **fields)
    elif Status.WAITING in statuses and (retry := _retry(attempt, recipients, outcome, held)):
        made = change(attempt, EventKind.REPORTED, state=State.QUEUED, **fields, **retry)
    else:
        made = close(attempt, EventKind.REPORTED, State.REFUSED, **fields)
    made.also = blocks.after_refusals(attempt, outcome)
    return made.noting(transport=attempt.handoff_transport, **outcome_detail(outcome))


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
    attempt: EmailAttempt, recipients: tuple[Recipient, ...], outcome: Outcome, held: bool
) -> dict[str, Any] | None:
    """When to try the waiting recipients again. None if the retries are used up."""
    now = clock.now()
    earliest = now + timedelta(seconds=outcome.retry_after or 0)
    waiting = (r.address for r in recipients if r.status == Status.WAITING)
    verdicts = {outcome.answer_for(address).verdict for address in waiting}
    if verdicts <= {Verdict.NOT_STARTED, Verdict.BUSY} or outcome.phase == "connect":
        return {"due_at": attempt.due_at or now}  # it keeps its place in the queue
    if not verdicts & {Verdict.TEMPORARY, Verdict.UNEXPLAINED}:
        # A fault. Perhaps this very mail causes it, so the others go first.
        pause = timedelta(seconds=min(2 ** min(attempt.tries, 10), _LONGEST_POSTPONEMENT))
        has_fallback = len(get_conf().routes(attempt.handoff_transport)) > 1
        return {"due_at": now if has_fallback else now + pause, "refused_at": now}
    fields = {} if Verdict.UNEXPLAINED not in verdicts else {"refused_at": now}
    if held:
        greylisted = Verdict.TEMPORARY in verdicts
        return fields | {"due_at": now + timedelta(seconds=_LONGEST_POSTPONEMENT * greylisted)}
    # A try that reached someone is progress, as on a server that takes few recipients at a time.
    retries = 0 if outcome.verdict is Verdict.ACCEPTED else attempt.retries
    if (due_at := retry_time(attempt, retries)) is None:
        return None
    return fields | {"due_at": max(due_at, earliest), "retries": retries + 1}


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
    if attempt.state != State.CLAIMED or attempt.claim_expires_at > clock.now():
        return None
    return doubt(attempt, EventKind.STALE)


def expire(attempt: EmailAttempt) -> Change | None:
    if attempt.state not in WAITING_STATES or attempt.expires_at > clock.now():
        return None
    return close(attempt, EventKind.EXPIRED, State.EXPIRED)


def refuse(attempt: EmailAttempt, reason: str) -> Change:
    return close(attempt, EventKind.UNSENDABLE, State.REFUSED).noting(reply=one_line(reason))


def put_off(attempt: EmailAttempt, reason: str) -> Change:
    """It uses a retry, though nothing was handed over."""
    if (due_at := retry_time(attempt, attempt.retries)) is None:
        return refuse(attempt, reason)
    made = change(attempt, EventKind.UNSENDABLE, due_at=due_at, retries=attempt.retries + 1)
    return made.noting(reply=one_line(reason))


def keep_from_fallback(attempt: EmailAttempt, fallback: str) -> Change:
    made = change(attempt, EventKind.HELD, needs_own_transport=True)
    return made.noting(reply=f"The fallback {fallback!r} cannot send it as written.")


def refund(attempt: EmailAttempt) -> Change:
    """Its last refusal turned out to be the start of a hold, and so costs no retry after all."""
    made = change(attempt, EventKind.HELD, due_at=clock.now(), retries=attempt.retries - 1)
    return made.noting(reply="Other tries were refused too, so this one costs no retry.")


def is_still_valid(attempt: EmailAttempt) -> bool:
    ask = get_conf().purpose(attempt.purpose).still_valid
    if ask is None:
        return True
    with watchdog.paused():
        return bool(ask(attempt))


def withhold(attempt: EmailAttempt) -> Change | None:
    """The change to make in place of a claim, if the mail must not go now."""
    if expired := expire(attempt):
        return expired
    try:
        if is_still_valid(attempt):
            return None
    except Exception as error:
        log_failure(f"still_valid for {attempt.pk}", error)
        cause = type(error).__name__ if attempt.sensitive else describe(error)
        return put_off(attempt, f"still_valid raised {cause}")
    return close(attempt, EventKind.CANCELLED, State.CANCELLED).noting(reply="No longer valid.")
