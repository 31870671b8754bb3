"""What a change of a mail is, and which ones the states allow."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from ..models import EmailAttempt, EventKind, Recipient, State, Status
from ..models.attempt import SETTLED_STATES, UNSENT_STATES
from ..storage import clock

# Waiting mail turns uncertain only when a backup is restored.
_LEADS_TO: dict[str, set[State]] = {
    State.RENDERING: {State.QUEUED, State.UNCERTAIN, *UNSENT_STATES},
    State.QUEUED: {State.CLAIMED, State.SENT, State.UNCERTAIN, *UNSENT_STATES},
    State.CLAIMED: {State.SENT, State.UNCERTAIN, State.REFUSED, State.QUEUED},
    State.UNCERTAIN: {State.SENT, State.DISMISSED, State.QUEUED, State.REFUSED},
    State.DISMISSED: {State.SENT},
}


@dataclass(slots=True, eq=False)
class Change:
    attempt: EmailAttempt
    """As it was read. The change holds only for that version."""
    kind: EventKind
    at: datetime
    before: str
    after: str
    fields: dict[str, Any]
    detail: dict[str, Any]
    actor: str = ""
    also: Callable[[], object] | None = None
    """Runs in the same transaction, if the change holds."""

    def noting(self, **detail: Any) -> Change:
        self.detail.update(
            (name, value) for name, value in detail.items() if value not in (None, "")
        )
        return self

    @property
    def settles(self) -> bool:
        return "settled_at" in self.fields


Observer = Callable[[list[Change]], None]
"""Is told of the changes that held."""


def change(attempt: EmailAttempt, kind: EventKind, **fields: Any) -> Change:
    """Set these fields, and the ones that follow from them."""
    now, before = clock.now(), attempt.state
    after = fields.get("state", before)
    if attempt.is_rendered and not attempt.recipients:
        fields.pop("recipients", None)  # they could not be read, and must not be overwritten
    if "recipients" in fields:
        recipients: tuple[Recipient, ...] = fields["recipients"]
        fields["has_failures"] = any(recipient.failed for recipient in recipients)
        fields["has_doubt"] = any(r.status == Status.UNKNOWN for r in recipients)
        if not attempt.accepted_at and any(r.status == Status.ACCEPTED for r in recipients):
            fields["accepted_at"] = now
    if after != before:
        if after not in _LEADS_TO.get(before, ()):
            raise AssertionError(f"{before} does not lead to {after}")
        if before == State.CLAIMED:
            fields["claim_expires_at"] = None
        elif before == State.UNCERTAIN:
            fields["check_at"] = None
        if after == State.UNCERTAIN:
            fields.update(doubted_at=now, due_at=None, check_at=now, provider_checks=0, alerts=0)
            fields["handoff_transport"] = attempt.handoff_transport or attempt.transport
        elif after in SETTLED_STATES and not attempt.settled_at:
            fields.update(settled_at=now, due_at=None)
            if attempt.sensitive:
                fields["has_content"] = False
    return Change(attempt, kind, now, before, after, fields, {})


def close(attempt: EmailAttempt, kind: EventKind, state: State, **fields: Any) -> Change:
    """End a mail in `state`, or as sent if a server took it for anyone."""
    left_over = Status.REFUSED if state == State.REFUSED else Status.UNSENT
    recipients = restate(fields.pop("recipients", attempt.recipients), Status.WAITING, left_over)
    if any(recipient.status == Status.ACCEPTED for recipient in recipients):
        state = State.SENT
    return change(attempt, kind, state=state, recipients=recipients, **fields)


def restate(recipients: tuple[Recipient, ...], old: Status, new: Status) -> tuple[Recipient, ...]:
    return tuple(r._replace(status=new) if r.status == old else r for r in recipients)


def jittered(delay: timedelta) -> timedelta:
    return delay * random.uniform(1, 1.25)
