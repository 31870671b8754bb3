from collections.abc import Iterator
from typing import Any

import requests

from ..http import json_body
from ..lookup import LookupClient
from ..types import Answer, Evidence, Fate, Handoff, Lookup, Verdict
from .base import CORRELATION_KEY, Provider, records

_PAGE = 100
_MOST_PAGES = 5


class Postmark(Provider):
    name = "Postmark"
    api_url = "https://api.postmarkapp.com/"
    refusals = {
        422: Verdict.UNEXPLAINED,
        "300": Verdict.PERMANENT,  # an invalid message
        "406": Verdict.PERMANENT,  # an inactive recipient
        "410": Verdict.PERMANENT,  # too large a batch
        "411": Verdict.PERMANENT,  # a forbidden attachment
        "10": Verdict.FAULT,  # a bad token
        "405": Verdict.FAULT,  # out of credits
        "413": Verdict.FAULT,  # the account may not send
    }
    error_code_field = "ErrorCode"
    fates = {**Provider.fates, "rejected": Fate.BOUNCED}  # they are kinds of bounce
    hard_bounce = ("Type", ["HardBounce"])
    metadata_fields = 10
    smtp_password_is = "server_token"

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("server_token"))

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return {f"X-PM-Metadata-{CORRELATION_KEY}": str(handoff.id)}

    def read_entries(self, response: requests.Response) -> list[Answer]:
        """A batch is answered with 200 whatever became of it. Anymail reads a plain success."""
        entries = records(json_body(response)) if response.status_code == 200 else []
        if not any(entry.get("ErrorCode") for entry in entries):
            return []
        return [self._read_entry(entry) for entry in entries]

    def _read_entry(self, entry: dict[str, Any]) -> Answer:
        if not isinstance(code := entry.get("ErrorCode"), int):
            return Answer(Verdict.UNKNOWN)
        verdict = self.refusals.get(str(code), Verdict.UNEXPLAINED) if code else Verdict.ACCEPTED
        return Answer(verdict, f"{code} {entry.get('Message')}", str(entry.get("MessageID") or ""))

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        search = {f"metadata_{CORRELATION_KEY}": lookup.id, "messagestream": self._stream(lookup)}
        token = {"X-Postmark-Server-Token": self.options["server_token"]}
        for offset in range(0, _PAGE * _MOST_PAGES, _PAGE):
            page = client.fetch(
                self.url("messages/outbound"),
                params=search | {"count": _PAGE, "offset": offset},
                headers=token | {"Accept": "application/json"},
            )
            for record in page.get("Messages") or ():
                if (record.get("Metadata") or {}).get(CORRELATION_KEY) == str(lookup.id):
                    for address in record.get("Recipients") or ():
                        yield Evidence(address, provider_id=record.get("MessageID", ""))
            if offset + _PAGE >= page.get("TotalCount", 0):
                return

    def _stream(self, lookup: Lookup) -> str:
        fields = lookup.message.fields
        headers = {name.lower(): value for name, value in fields.headers.items()}
        defaults = self.options.get("send_defaults", {})
        return str(
            headers.get("x-pm-message-stream")
            or (fields.extras.get("esp_extra") or {}).get("MessageStream")
            or defaults.get("esp_extra", {}).get("MessageStream")
            or self.options.get("message_stream")
            or "outbound"
        )
