from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from ..message.frozen import FrozenMessage


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    UNKNOWN = "unknown"
    # The rest are proof that nothing was sent.
    PERMANENT = "permanent"
    """Known to be about this recipient or this message."""
    TEMPORARY = "temporary"
    """Not now, for this recipient or this message, as with greylisting. It costs a retry."""
    UNEXPLAINED = "unexplained"
    """It may be about the mail or the account. It costs a retry, and a run holds the sender."""
    BUSY = "busy"
    """Too many hand-offs at once. The worker makes fewer, and it costs nothing."""
    FAULT = "fault"
    """The transport's fault, not the message's: it costs no retry."""
    NOT_STARTED = "not started"
    """Never offered, as with recipients past a server's limit. It is due again at once."""


class Answer(NamedTuple):
    verdict: Verdict
    reply: str = ""
    provider_id: str = ""


@dataclass(slots=True)
class Outcome:
    verdict: Verdict
    phase: str
    reply: str = ""
    provider_id: str = ""
    answers: dict[str, Answer] = field(default_factory=dict)
    """For the recipients whose answer is not that of the whole message."""
    timings: dict[str, float] = field(default_factory=dict)
    retry_after: float | None = None
    tls: bool | None = None
    chaining_failed: bool = False
    """The server did not cope with an envelope that followed a final dot."""

    def answer_for(self, address: str) -> Answer:
        return self.answers.get(address) or Answer(self.verdict, self.reply, self.provider_id)


class Envelope(NamedTuple):
    """Of the mail that is next on a connection. It is no point of no return, and has no claim."""

    id: UUID
    message: FrozenMessage
    recipient: str


@dataclass(frozen=True, slots=True)
class Handoff:
    id: UUID
    token: UUID
    """New with each claim and kept for its replays, so it serves as the idempotency key."""
    message: FrozenMessage
    recipients: tuple[str, ...]
    deadline: float
    """On `time.monotonic()`."""
    is_replay: bool = False
    sensitive: bool = False
    next_envelope: Envelope | None = None
    """A transport that `can_chain` may send it along with this mail's final dot."""


class Lookup(NamedTuple):
    id: UUID
    recipients: tuple[str, ...]
    message: FrozenMessage
    since: datetime
    token: UUID | None = None
    """Of the hand-off in doubt."""
    was_reported: bool = False
    """Its worker reported, so over SMTP each of `recipients` was accepted at RCPT."""


class Fate(StrEnum):
    """Each of these but `REJECTED` proves that the provider took the mail."""

    ACCEPTED = "accepted"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    """It was taken and not delivered."""
    COMPLAINED = "complained"
    UNSUBSCRIBED = "unsubscribed"
    REJECTED = "rejected"
    """The provider turned a try down. That says nothing of the other tries."""


class Evidence(NamedTuple):
    recipient: str | None
    fate: Fate = Fate.ACCEPTED
    provider_id: str = ""
    at: datetime | None = None
    reply: str = ""
    is_hard_bounce: bool = False
