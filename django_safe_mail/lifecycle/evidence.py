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
from ..text import one_line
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
        recipient, reply = one_line(evidence.recipient or "", 255), one_line(evidence.reply)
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
    news: dict[str, Any] = {}
    arrived = evidence.fate in (Fate.DELIVERED, Fate.COMPLAINED)
    in_doubt = recipient.status in (Status.UNKNOWN, Status.WAITING)
    is_news = (in_doubt or arrived) and recipient.status != Status.ACCEPTED
    if is_news and attempt.state not in UNSENT_STATES:
        news.update(status=Status.ACCEPTED, reply="")
    if not recipient.provider_id:
        news["provider_id"] = one_line(evidence.provider_id, 255)
    if evidence.fate is not Fate.ACCEPTED:
        clock_name = f"{evidence.fate.value}_at"
        news[clock_name] = _earliest(getattr(recipient, clock_name), evidence.at, attempt)
    if evidence.fate is Fate.BOUNCED and not recipient.bounced_at:
        news["reply"] = one_line(evidence.reply, 300)
    return recipient._replace(**news)


def _earliest(known: datetime | None, reported: datetime | None, attempt: EmailAttempt) -> datetime:
    """The same whatever order the events come in, and never outside the mail's own life."""
    now = clock.now()
    moment: datetime = max(attempt.created_at, min(reported or now, now))
    return min(known or moment, moment)
