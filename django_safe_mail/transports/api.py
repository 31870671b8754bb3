"""What the transports of HTTP APIs share."""

from functools import cached_property
from typing import Any

import requests

from ..exceptions import DeliveryRefused
from .base import Transport
from .http import Exchange, guard
from .http_wire import Connection
from .types import Handoff, Outcome, Verdict


class ApiTransport(Transport):
    takes_mime = False
    """Whether the API is given the message's own bytes, and so keeps a signature."""

    @property
    def default_connections(self) -> int:  # type: ignore[override]
        # A fresh connection takes three round trips for each mail, and a kept one takes one.
        return 8 if self.replay_window else 24

    @cached_property
    def connection(self) -> Connection:
        # A server may close a kept connection just as we write, which looks like a lost answer.
        # So by default one is kept only where a replay would settle that doubt.
        wanted = self.conf.keep_alive
        return Connection(keep=bool(self.replay_window) if wanted is None else wanted)

    @cached_property
    def session(self) -> requests.Session:
        """For a backend that has none of its own."""
        return guard(requests.Session())

    def close(self) -> None:
        self.connection.close()
        super().close()

    def _send(self, handoff: Handoff) -> Outcome:
        try:
            if not self.takes_mime:
                self.require_unsealed(handoff)
            message = self.thaw(handoff)
        except DeliveryRefused as refusal:
            return Outcome(Verdict.PERMANENT, "prepare", str(refusal))
        if fault := self.connect(handoff.deadline):
            return fault
        headers = self.provider.http_headers(handoff)
        with Exchange(handoff.deadline, headers, self.connection) as exchange:
            return self._post(message, handoff, exchange)

    def _post(self, message: Any, handoff: Handoff, exchange: Exchange) -> Outcome:
        raise NotImplementedError

    def _unanswered(self, message: Any, exchange: Exchange, error: Exception | None) -> Outcome:
        """The outcome of a backend's call for which we saw no response."""
        if not exchange.has_left:
            if error is None and not message.recipients():
                return exchange.outcome(Verdict.PERMANENT, "The backend removed every recipient.")
            if isinstance(error, DeliveryRefused):
                verdict = Verdict.TEMPORARY if error.temporary else Verdict.PERMANENT
                return exchange.outcome(verdict, str(error))
            if error and (outcome := self._read_error(exchange, error)):
                return outcome
        if error is None:
            return exchange.outcome(Verdict.UNKNOWN, "The backend gave no result.")
        return exchange.failure(error)

    def _read_error(self, exchange: Exchange, error: Exception) -> Outcome | None:
        """For the errors that the backend's library raises only before a request."""
        return None
