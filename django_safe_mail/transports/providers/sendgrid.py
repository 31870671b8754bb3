import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import requests

from ..lookup import LookupClient
from ..types import Evidence, Fate, Handoff, Lookup, Verdict
from .base import CORRELATION_KEY, Provider

_MOST_CANDIDATES = 25
_CLOCK_SKEW = timedelta(minutes=2)
_LONGEST_HANDOFF = timedelta(minutes=15)


class SendGrid(Provider):
    name = "SendGrid"
    api_url = "https://api.sendgrid.com/v3/"
    refusals = {
        **dict.fromkeys([400, 413], Verdict.PERMANENT),
        **dict.fromkeys([403, 404, 405], Verdict.FAULT),
    }
    metadata_fields = 1000
    lookup_interval = 0.2
    smtp_password_is = "api_key"

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key"))

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return {"X-SMTPAPI": {"unique_args": {CORRELATION_KEY: str(handoff.id)}}}

    def is_readable(self, response: requests.Response) -> bool:
        return not response.content.strip()  # Anymail would take any 2xx, even a proxy's page

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        """Its logs cannot be searched by our id, so search by recipient and open each result."""
        headers = {"Authorization": f"Bearer {self.options['api_key']}"}
        for address in lookup.recipients:
            search = {"query": _query(address, lookup), "limit": _MOST_CANDIDATES}
            found = client.fetch(self.url("logs"), "POST", json=search, headers=headers)
            for candidate in found.get("messages") or ():
                their_id = candidate["sg_message_id"]
                record = client.fetch(self.url(f"logs/{quote(their_id, safe='')}"), headers=headers)
                if _custom_args(record).get(CORRELATION_KEY) == str(lookup.id):
                    fate = Fate.DELIVERED if record.get("status") == "delivered" else Fate.ACCEPTED
                    yield Evidence(record.get("to_email") or candidate["to_email"], fate, their_id)
                    break


def _query(address: str, lookup: Lookup) -> str:
    after, before = lookup.since - _CLOCK_SKEW, lookup.since + _LONGEST_HANDOFF
    return (
        f"to_email = {json.dumps(address)}"
        f' AND sg_message_id_created_at >= TIMESTAMP "{after:%Y-%m-%dT%H:%M:%SZ}"'
        f' AND sg_message_id_created_at <= TIMESTAMP "{before:%Y-%m-%dT%H:%M:%SZ}"'
    )


def _custom_args(record: dict[str, Any]) -> Any:
    given = record.get("custom_args") or {}
    return json.loads(given) if isinstance(given, str) else given
