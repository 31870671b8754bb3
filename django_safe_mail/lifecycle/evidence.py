"""What a provider says of a mail. A hit proves that it went, and a miss proves nothing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from ..message.addresses import canonical
from ..models import EmailAttempt, EventKind, Recipient, State, Status
from ..models.attempt import UNSENT_STATES
from ..storage import clock
from ..text import one_line, only_codes
from ..transports.types import Evidence, Fate
from . import store
from .changes import Change, change, close


def apply_evidence(
    attempt: EmailAttempt, kind: EventKind, found: Sequence[Evidence], **fields: Any
) -> Change:
    by_address = defaultdict(list)
    only = attempt.recipients[0].address if len(attempt.recipients) == 1 else ""
    for evidence in found:
        by_address[canonical(evidence.recipient or only)].append(evidence)

    recipients = []
    for recipient in attempt.recipients:
        for evidence in by_address.get(recipient.address.lower(), ()):
            recipient = _informed(recipient, evidence, attempt)
        recipients.append(recipient)

    statuses = {recipient.status for recipient in recipients}
    fields["recipients"] = tuple(recipients)
    if Status.ACCEPTED in statuses and (
        attempt.state == State.DISMISSED
        or (attempt.state == State.UNCERTAIN and Status.UNKNOWN not in statuses)
        or (attempt.state == State.QUEUED and Status.WAITING not in statuses)
    ):
        return close(attempt, kind, State.SENT, **fields)
    return change(attempt, kind, **fields)


def record_webhook(attempt: EmailAttempt, evidence: Evidence) -> None:
    """`attempt` must have been read after the event arrived."""

    def rule(current: EmailAttempt) -> Change | None:
        made = apply_evidence(current, EventKind.WEBHOOK, [evidence])
        if made.fields["recipients"] == current.recipients:
            return None  # a repeat, or about someone else
        recipient = one_line(evidence.recipient or "", 255)
        reply = storable(current, evidence.reply)
        return made.noting(fate=evidence.fate.value, recipient=recipient, reply=reply)

    # Usually nobody else is changing the mail, and then it need not be read again under a lock.
    news = with_successors(rule, attempt)
    if news and not store.commit([news]):
        revise_with_successors(attempt, rule)


def revise_with_successors(attempt: EmailAttempt, rule: store.Rule) -> Change | None:
    return store.revise(attempt, partial(with_successors, rule))


def with_successors(rule: store.Rule, attempt: EmailAttempt) -> Change | None:
    """For late news: whoever turns out to have the mail is taken out of its waiting resend."""
    made = rule(attempt)
    if made and attempt.settled_at:
        covered = reached(made.fields["recipients"]) - reached(attempt.recipients)
        made.also = partial(_drop_from_resend, attempt, covered) if covered else None
    return made


def reached(recipients: Iterable[Recipient]) -> set[str]:
    return {r.address for r in recipients if r.status == Status.ACCEPTED or r.delivered_at}


def _drop_from_resend(original: EmailAttempt, covered: set[str]) -> None:
    def rule(successor: EmailAttempt) -> Change | None:
        recipients = tuple(
            r._replace(status=Status.UNSENT, reply="The first mail reached this recipient.")
            if r.address in covered and r.status == Status.WAITING
            else r
            for r in successor.recipients
        )
        if successor.state != State.QUEUED or recipients == successor.recipients:
            return None
        if any(recipient.status == Status.WAITING for recipient in recipients):
            return change(successor, EventKind.COVERED, recipients=recipients)
        return close(successor, EventKind.COVERED, State.CANCELLED, recipients=recipients)

    attempt: EmailAttempt | None = original
    while attempt and (attempt := attempt.find_successor()):
        store.revise(attempt, rule)


def _informed(recipient: Recipient, evidence: Evidence, attempt: EmailAttempt) -> Recipient:
    if evidence.fate is Fate.REJECTED:
        if recipient.status != Status.ACCEPTED or not _is_of_last_try(evidence, attempt):
            return recipient
        return _bounced(recipient, evidence, attempt)

    arrived = evidence.fate in (Fate.DELIVERED, Fate.COMPLAINED)
    in_doubt = recipient.status in (Status.UNKNOWN, Status.WAITING)
    is_news = (in_doubt or arrived) and recipient.status != Status.ACCEPTED
    if is_news and attempt.state not in UNSENT_STATES:
        recipient = recipient._replace(status=Status.ACCEPTED, reply="")
    if not recipient.provider_id:
        recipient = recipient._replace(provider_id=one_line(evidence.provider_id, 255))

    at = _moment(evidence, attempt)
    if evidence.fate is Fate.BOUNCED:
        return _bounced(recipient, evidence, attempt)
    if evidence.fate is Fate.COMPLAINED:
        return recipient._replace(complained_at=min(recipient.complained_at or at, at))
    if evidence.fate is Fate.DELIVERED:
        at = min(recipient.delivered_at or at, at)
        if recipient.bounced_at and recipient.bounced_at <= at and not recipient.delivered_at:
            recipient = recipient._replace(bounced_at=None, reply="")  # it was a soft bounce
        return recipient._replace(delivered_at=at)
    return recipient


def _bounced(recipient: Recipient, evidence: Evidence, attempt: EmailAttempt) -> Recipient:
    at, delivered_at = _moment(evidence, attempt), recipient.delivered_at
    if delivered_at and (at < delivered_at or (at == delivered_at and not evidence.is_hard_bounce)):
        return recipient  # a soft bounce, reported after the delivery that followed it
    if recipient.bounced_at and (evidence.at is None or at <= recipient.bounced_at):
        return recipient
    return recipient._replace(bounced_at=at, reply=storable(attempt, evidence.reply, 300))


def _is_of_last_try(evidence: Evidence, attempt: EmailAttempt) -> bool:
    """SparkPost, for one, reports a try that it refused, perhaps after the retry has gone."""
    if attempt.tries <= 1:
        return True
    return bool(
        evidence.at and attempt.handoff_started_at and evidence.at > attempt.handoff_started_at
    )


def _moment(evidence: Evidence, attempt: EmailAttempt) -> datetime:
    """Never outside the mail's own life, whatever the provider's clock says."""
    now = clock.now()
    moment: datetime = max(attempt.created_at, min(evidence.at or now, now))
    return moment


def storable(attempt: EmailAttempt, reply: str, limit: int = 1000) -> str:
    line = one_line(reply, limit)
    return only_codes(line) if attempt.sensitive else line
