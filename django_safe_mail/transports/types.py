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
    TEMPORARY = "temporary"
    FAULT = "fault"
    """The transport's fault, not the message's: it costs no retry."""
    NOT_STARTED = "not started"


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

    def answer_for(self, address: str) -> Answer:
        return self.answers.get(address) or Answer(self.verdict, self.reply, self.provider_id)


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


class Lookup(NamedTuple):
    id: UUID
    recipients: tuple[str, ...]
    message: FrozenMessage
    since: datetime


class Fate(StrEnum):
    """Each of these proves that the provider took the mail."""

    ACCEPTED = "accepted"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    COMPLAINED = "complained"


class Evidence(NamedTuple):
    recipient: str | None
    fate: Fate = Fate.ACCEPTED
    provider_id: str = ""
    at: datetime | None = None
    reply: str = ""
