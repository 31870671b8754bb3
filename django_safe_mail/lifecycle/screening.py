"""Recipients who must not get a mail: those on the block list, and those that staging keeps out."""

from collections.abc import Mapping, Sequence
from uuid import UUID

from ..conf import get_conf
from ..models import BlockCause, BlockedAddress, EmailAttempt, EventKind, Recipient, State, Status
from ..transports import staging
from . import blocks
from .changes import Change, change, close

_NAMED_IN_EVENT = 20
_REASONS = {
    BlockCause.ERASURE: "Left out: the address was erased.",
    BlockCause.MANUAL: "Left out: the address is on the block list.",
    BlockCause.COMPLAINT: "Left out: the address is on the block list after a spam complaint.",
    BlockCause.UNSUBSCRIBE: "Left out: the address is on the block list, since it unsubscribed.",
    BlockCause.BOUNCE: "Left out: the address is on the block list after a hard bounce.",
}


def screen(attempts: Sequence[EmailAttempt]) -> dict[UUID, Change]:
    """For each of these queued mails that has such recipients, the change that leaves them out.

    The worker calls it when it reads mail ahead, and writes the change in place of a claim.
    """
    listed = blocks.find(r.address for attempt in attempts for r in attempt.recipients)
    guard = staging.current_guard()
    if not listed and not guard:
        return {}
    return {a.pk: made for a in attempts if (made := _leave_out(a, listed, guard))}


def may_replay(attempt: EmailAttempt) -> bool:
    """A replay sends the mail if the first try did not, and cannot leave anyone out."""
    listed = blocks.find(attempt.addresses(Status.UNKNOWN))
    return not any(blocks.applies(entry, attempt) for own in listed.values() for entry in own)


def _leave_out(
    attempt: EmailAttempt, listed: Mapping[str, list[BlockedAddress]], guard: staging.Guard | None
) -> Change | None:
    sensitive = attempt.sensitive or get_conf().purpose(attempt.purpose).sensitive
    left_out: dict[str, Recipient] = {}
    stand_in = ""
    for recipient in (r for r in attempt.recipients if r.status == Status.WAITING):
        address = recipient.address
        if applying := [e for e in listed.get(address, ()) if blocks.applies(e, attempt)]:
            entry = min(applying, key=lambda e: list(_REASONS).index(BlockCause(e.cause)))
            reply = f"{_REASONS[BlockCause(entry.cause)]} {entry.reason}".strip()
            left_out[address] = recipient._replace(
                status=Status.UNSENT, reply=reply, erasing=entry.cause == BlockCause.ERASURE
            )
        elif guard and not guard.allows(address):
            reply = guard.reason(sensitive=sensitive)
            left_out[address] = recipient._replace(status=Status.UNSENT, reply=reply)
            stand_in = "" if sensitive else guard.redirect_to
    if not left_out:
        return None

    recipients = tuple(left_out.get(r.address, r) for r in attempt.recipients)
    # As a recipient in its own right, REDIRECT_TO gets one copy across retries and replays.
    if stand_in and stand_in.lower() not in map(str.lower, attempt.addresses()):
        recipients += (Recipient(stand_in),)
    if any(recipient.status == Status.WAITING for recipient in recipients):
        made = change(attempt, EventKind.LEFT_OUT, recipients=recipients)
    else:
        made = close(attempt, EventKind.LEFT_OUT, State.CANCELLED, recipients=recipients)
    named = list(left_out.values())[:_NAMED_IN_EVENT]
    return made.noting(refusals={recipient.address: recipient.reply for recipient in named})
