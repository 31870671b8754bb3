import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import quote

import requests

from ..lookup import LookupClient
from ..types import Evidence, Fate, Handoff, Lookup, Verdict
from .base import CORRELATION_KEY, REJECTS_AFTER_TAKING, Provider

_MOST_CANDIDATES = 25
_FATES = {
    "delivered": Fate.DELIVERED,
    **dict.fromkeys(["bounced", "blocked", "dropped"], Fate.BOUNCED),
}


class SendGrid(Provider):
    name = "SendGrid"
    api_url = "https://api.sendgrid.com/v3/"
    eu_api_url = "https://api.eu.sendgrid.com/v3/"
    refusals = {
        **dict.fromkeys([400, 403], Verdict.UNEXPLAINED),
        **dict.fromkeys([404, 405], Verdict.FAULT),
    }
    bad_message = r'"field"\s*:\s*"(personalizations|subject|content|attachments|reply_to)\b'
    fates = REJECTS_AFTER_TAKING
    hard_bounce = ("type", ["bounce"])  # the other kind is "blocked"
    metadata_fields = 1000
    metadata_bytes = 9900  # of 10,000, and Anymail adds an id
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
            search = {"query": _query(address, *client.period(lookup)), "limit": _MOST_CANDIDATES}
            found = client.fetch(self.url("logs"), "POST", json=search, headers=headers)
            for candidate in found.get("messages") or ():
                their_id = candidate["sg_message_id"]
                record = client.fetch(self.url(f"logs/{quote(their_id, safe='')}"), headers=headers)
                if _custom_args(record).get(CORRELATION_KEY) == str(lookup.id):
                    status = record.get("status") or candidate.get("status")
                    yield Evidence(
                        record.get("to_email") or candidate["to_email"],
                        _FATES.get(status, Fate.ACCEPTED),  # it logs only mail that it took
                        their_id,
                        reply=candidate.get("reason") or status or "",
                        is_hard_bounce=status == "bounced",
                    )
                    break


def _query(address: str, after: datetime, before: datetime) -> str:
    return (
        f"to_email = {json.dumps(address)}"
        f' AND sg_message_id_created_at >= TIMESTAMP "{after:%Y-%m-%dT%H:%M:%SZ}"'
        f' AND sg_message_id_created_at <= TIMESTAMP "{before:%Y-%m-%dT%H:%M:%SZ}"'
    )


def _custom_args(record: dict[str, Any]) -> Any:
    given = record.get("custom_args") or {}
    return json.loads(given) if isinstance(given, str) else given
