import re
from typing import Any

from . import boto
from .api import ApiTransport
from .http import Exchange
from .types import Handoff, Outcome, Verdict

# In the XML of version 1 of the API, or the JSON of version 2.
_MESSAGE_ID = re.compile(rb'(?:<MessageId>|"MessageId"\s*:\s*")([\w-]+)')


class DjangoSesTransport(ApiTransport):
    """The backend of the django-ses package."""

    takes_mime = True

    def _connect(self, deadline: float) -> None:
        if self.backend.connection:
            return
        self.backend._config = boto.without_retries(self.backend._config)
        self.backend.open()
        boto.send_through(self.session, self.backend.connection)

    def _post(self, message: Any, handoff: Handoff, exchange: Exchange) -> Outcome:
        count, error = 0, None
        try:
            count = self.backend.send_messages([message])
        except Exception as raised:
            error = raised  # perhaps from a `message_sent` receiver, after a good send
        if (response := exchange.response) is None:
            if count:
                return exchange.outcome(Verdict.ACCEPTED)
            return self._unanswered(message, exchange, error)
        if response.status_code == 200 and (found := _MESSAGE_ID.search(response.content)):
            outcome = exchange.outcome(Verdict.ACCEPTED)
            outcome.provider_id = found[1].decode()
            return outcome
        return exchange.outcome(self.provider.judge(response, handoff))

    def _read_error(self, exchange: Exchange, error: Exception) -> Outcome | None:
        return boto.read_error(exchange, error)
