"""What a provider says of a mail. A hit proves that it went, and a miss proves nothing."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from django.db import transaction
from django.dispatch import Signal

from .. import signals
from ..announcements import announce_recipients
from ..message.addresses import canonical
from ..models import BlockCause, EmailAttempt, EventKind, Recipient, State, Status
from ..models.attempt import UNSENT_STATES
from ..storage import clock
from ..text import one_line, only_codes
from ..transports.types import Evidence, Fate
from . import blocks, store
from .changes import Change, change, close

_BLOCK_CAUSES = {
    Fate.BOUNCED: BlockCause.BOUNCE,
    Fate.COMPLAINED: BlockCause.COMPLAINT,
    Fate.UNSUBSCRIBED: BlockCause.UNSUBSCRIBE,
}


def apply_evidence(
    attempt: EmailAttempt, kind: EventKind, found: Sequence[Evidence], **fields: Any
) -> Change:
    by_address = defaultdict(list)
    for evidence in found:
        by_address[address_in(evidence, attempt)].append(evidence)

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
        made = close(attempt, kind, State.SENT, **fields)
    else:
        made = change(attempt, kind, **fields)
    if news := list(_signals_for(attempt.recipients, recipients)):
        announce = partial(announce_recipients, attempt, news)
        made.also = partial(transaction.on_commit, announce, using=attempt.database)
    return made


def address_in(evidence: Evidence, attempt: EmailAttempt) -> str:
    """Evidence that names nobody is about the only one to whom the mail was offered."""
    if evidence.recipient:
        return canonical(evidence.recipient)
    offered = [r.address for r in attempt.recipients if r.status != Status.UNSENT]
    return offered[0].lower() if len(offered) == 1 else ""


def may_come_from(transports: Collection[str], evidence: Evidence, attempt: EmailAttempt) -> bool:
    """Whether one of these made the last try, or took this recipient on an earlier one."""
    if (attempt.handoff_transport or attempt.transport) in transports:
        return True
    taken = (address_in(evidence, attempt), Status.ACCEPTED, evidence.provider_id)
    return bool(evidence.provider_id) and any(
        (r.address.lower(), r.status, r.provider_id) == taken for r in attempt.recipients
    )


def add_blocks(attempt: EmailAttempt, found: Iterable[Evidence]) -> None:
    for evidence in found:
        cause = _BLOCK_CAUSES.get(evidence.fate)
        if cause and (evidence.fate is not Fate.BOUNCED or evidence.is_hard_bounce):
            blocks.add_automatic(attempt, address_in(evidence, attempt), cause, evidence.reply)


def record_webhook(attempt: EmailAttempt, evidence: Evidence) -> None:
    """`attempt` must have been read after the event arrived."""

    def rule(current: EmailAttempt) -> Change | None:
        made = apply_evidence(current, EventKind.WEBHOOK, [evidence])
        if made.fields.get("recipients", current.recipients) == current.recipients:
            return None  # a repeat, or about someone else
        recipient = one_line(evidence.recipient or "", 255)
        reply = storable(current, evidence.reply)
        return made.noting(fate=evidence.fate.value, recipient=recipient, reply=reply)

    add_blocks(attempt, [evidence])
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
        after = made.fields.get("recipients", attempt.recipients)
        if covered := reached(after) - reached(attempt.recipients):
            made.also = partial(_in_turn, made.also, partial(_drop_from_resend, attempt, covered))
    return made


def _in_turn(*steps: Callable[[], object] | None) -> None:
    for step in filter(None, steps):
        step()


def _signals_for(
    before: Iterable[Recipient], after: Iterable[Recipient]
) -> Iterator[tuple[Signal, Recipient]]:
    for old, new in zip(before, after, strict=True):
        if new.bounced_at and not old.bounced_at:
            yield signals.bounced, new
        if new.complained_at and not old.complained_at:
            yield signals.complained, new


def reached(recipients: Iterable[Recipient]) -> set[str]:
    taken = (r for r in recipients if r.status == Status.ACCEPTED or r.delivered_at)
    return {recipient.address for recipient in taken if not recipient.bounced}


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
