import time

from .base import Transport
from .types import Handoff, Outcome, Verdict


class GenericTransport(Transport):
    """Any Django backend. It does not say how far it got, so nearly every failure is doubt."""

    _is_open = False

    def _connect(self, deadline: float) -> None:
        if not self._is_open:
            self.backend.open()
            self._is_open = True

    def close(self) -> None:
        self._is_open = False
        super().close()

    def _send(self, handoff: Handoff) -> Outcome:
        message = self.thaw(handoff)
        if fault := self.connect(handoff.deadline):
            return fault
        try:
            if time.monotonic() >= handoff.deadline:
                return Outcome(Verdict.FAULT, "connect", "Opening the backend took too long.")
            count = self.backend.send_messages([message])
        finally:
            # On a connection that had gone stale, the next mail would end in doubt.
            self.close()
        return outcome_of_count(count)


def outcome_of_count(count: object) -> Outcome:
    """What the result of a backend's `send_messages()` proves."""
    if count:
        return Outcome(Verdict.ACCEPTED, "send")
    return Outcome(Verdict.UNKNOWN, "send", f"The backend returned {count!r}.")
