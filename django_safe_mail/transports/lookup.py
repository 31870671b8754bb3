import time
from datetime import UTC, datetime, timedelta
from typing import Any

import requests

from .http import Exchange, describe_cause, guard, json_body, retry_after, summarise
from .http_wire import Connection
from .types import Lookup

_TIMEOUT = 15
_CLOCK_SKEW = timedelta(minutes=2)
_LONGEST_HANDOFF = timedelta(minutes=15)


class LookupFailed(Exception):
    def __init__(self, reply: str, wait: float | None = None) -> None:
        super().__init__(reply)
        self.wait = wait


class LookupClient:
    """JSON requests to a provider's API, no closer together than its rate limit allows."""

    def __init__(self, interval: float, timeout: float) -> None:
        self._interval = interval
        self._timeout = min(timeout, _TIMEOUT)
        self._next_at = 0.0
        self._session = guard(requests.Session())
        self._connection = Connection(keep=True)  # a look-up is safe to repeat

    def fetch(self, url: str, method: str = "GET", **arguments: Any) -> Any:
        """The reply's JSON, or `{}` if it is empty. Takes the arguments of `requests.request`."""
        self.wait_for_turn()
        try:
            with Exchange(time.monotonic() + self._timeout, connection=self._connection):
                response = self._session.request(method, url, **arguments)
        except OSError as error:
            raise LookupFailed(describe_cause(error)) from None
        finally:
            self._next_at = time.monotonic() + self._interval
        body = json_body(response) if response.content.strip() else {}
        if not 200 <= response.status_code < 300 or body is None:
            raise LookupFailed(summarise(response), retry_after(response))
        return body

    @staticmethod
    def period(lookup: Lookup) -> tuple[datetime, datetime]:
        """When the provider may have logged the hand-off, by its own clock and in UTC."""
        since = lookup.since.astimezone(UTC)
        return since - _CLOCK_SKEW, since + _LONGEST_HANDOFF

    def close(self) -> None:
        self._connection.close()
        self.wait_for_turn()  # so that the next client may begin at once

    def wait_for_turn(self) -> None:
        time.sleep(max(0, self._next_at - time.monotonic()))
