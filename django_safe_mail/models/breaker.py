"""What is stored of a run of failures. `worker.breaker` has the rules."""

from dataclasses import asdict, dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from django.db import models

ALL_SENDERS = "*"


class Cause(StrEnum):
    FAULT = "fault"
    """It cannot be reached or logged in to, or it asked for a pause."""
    REFUSALS = "refusals"
    LOST_ANSWERS = "lost answers"


@dataclass(frozen=True)
class Breaker:
    """The tries of a transport, or of one sender on it, since the last that was accepted."""

    since: datetime
    tried_at: datetime
    tries: int = 0
    strikes: int = 0
    """Those of the tries that count towards a hold."""
    phase: str = ""
    reply: str = ""
    """The last one, without addresses."""

    # During a hold:
    cause: str = ""
    pauses: int = 0
    probe_at: datetime | None = None
    retry_after: datetime | None = None
    """The end of the pause that the server asked for."""

    @property
    def holds(self) -> bool:
        return self.probe_at is not None


_TIMES = ("since", "tried_at", "probe_at", "retry_after")


class BreakersField(models.JSONField):
    """A dict of breakers, by the sender in lower case or `ALL_SENDERS`."""

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return self.to_python(super().from_db_value(value, expression, connection))

    def to_python(self, value: Any) -> Any:
        return {sender: _load(stored) for sender, stored in value.items()}

    def get_prep_value(self, value: Any) -> Any:
        return {sender: _dump(breaker) for sender, breaker in value.items()}

    def value_to_string(self, obj: models.Model) -> Any:
        return self.get_prep_value(self.value_from_object(obj))


def _load(stored: dict[str, Any]) -> Breaker:
    times: dict[str, Any] = {
        name: datetime.fromisoformat(stored[name]) for name in _TIMES if stored[name]
    }
    return Breaker(**stored | times)


def _dump(breaker: Breaker) -> dict[str, Any]:
    stored = asdict(breaker)
    return stored | {name: stored[name].isoformat() for name in _TIMES if stored[name]}
