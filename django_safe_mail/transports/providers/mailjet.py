from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin

import requests

from ..http import json_body
from ..lookup import LookupClient
from ..types import Answer, Evidence, Fate, Handoff, Lookup, Verdict
from .base import REJECTS_AFTER_TAKING, Provider, dig, records

_PAGE = 100
_MOST_PAGES = 10
# A property that is missing, of the wrong type, too long or not an address; no content; a
# forbidden header; too many recipients.
_ABOUT_THE_MESSAGE = (
    *("mj-0003", "mj-0004", "mj-0006", "mj-0013"),
    *("send-0003", "send-0011", "send-0015"),
)
_FATES = {
    **dict.fromkeys(["queued", "deferred"], Fate.ACCEPTED),
    **dict.fromkeys(["sent", "opened", "clicked"], Fate.DELIVERED),
    **dict.fromkeys(["bounce", "softbounced", "hardbounced", "blocked"], Fate.BOUNCED),
    "spam": Fate.COMPLAINED,
    "unsub": Fate.UNSUBSCRIBED,
}


class Mailjet(Provider):
    name = "Mailjet"
    api_url = "https://api.mailjet.com/v3.1/"
    refusals = {
        **dict.fromkeys([400, 403], Verdict.UNEXPLAINED),
        **dict.fromkeys(_ABOUT_THE_MESSAGE, Verdict.PERMANENT),
    }
    error_code_field = "ErrorCode"
    fates = REJECTS_AFTER_TAKING
    hard_bounce = ("hard_bounce", [True])
    metadata_fields = 1000
    smtp_metadata_header = "X-MJ-EventPayload"
    smtp_username_is = "api_key"
    smtp_password_is = "secret_key"

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key") and self.options.get("secret_key"))

    def stamp(self, message: Any, handoff: Handoff) -> None:
        super().stamp(message, handoff)
        # Its messages can be searched by CustomID, and not by metadata. A caller's own is kept.
        extra = getattr(message, "esp_extra", None) or {}
        if not any(dig(e, "Globals.CustomID") for e in (extra, self.send_default("esp_extra"))):
            shared = extra.get("Globals", {}) | {"CustomID": str(handoff.id)}
            message.esp_extra = extra | {"Globals": shared}

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return super().smtp_headers(handoff) | {"X-MJ-CustomID": str(handoff.id)}

    def read_status(self, address: str, status: str, result: Any) -> tuple[Verdict, str]:
        # Anymail says "failed" for a Unicode address, since the reply has it in punycode.
        if status == "failed" and not address.isascii() and _is_success(result.esp_response):
            status = "sent"
        return super().read_status(address, status, result)

    def read_entries(self, response: requests.Response) -> list[Answer]:
        """A plain success is left to Anymail, which reads an id for each recipient."""
        if _is_success(response) or response.status_code not in (200, 400, 403):
            return []
        return [self._read_entry(entry) for entry in _entries(response)]

    def _read_entry(self, entry: dict[str, Any]) -> Answer:
        if entry.get("Status") == "success":
            first = next(iter(records(entry.get("To"))), {})
            return Answer(Verdict.ACCEPTED, provider_id=str(first.get("MessageID", "")))
        if entry.get("Status") != "error":
            return Answer(Verdict.UNKNOWN)
        errors = records(entry.get("Errors"))
        is_final = any(error.get("ErrorCode") in _ABOUT_THE_MESSAGE for error in errors)
        reply = "; ".join(f"{e.get('ErrorCode')} {e.get('ErrorMessage', '')}" for e in errors)
        return Answer(Verdict.PERMANENT if is_final else Verdict.UNEXPLAINED, reply)

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        # Part of a batch can succeed under a 400, so the body must show that none did.
        if response.status_code == 400 and json_body(response) is None:
            return Verdict.UNKNOWN
        if b'"success"' in response.content:
            return Verdict.UNKNOWN
        return super().judge(response, handoff)

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        search = {"CustomID": str(lookup.id), "ShowCustomID": "true", "ShowContactAlt": "true"}
        for offset in range(0, _PAGE * _MOST_PAGES, _PAGE):
            page = client.fetch(
                urljoin(self.url(""), "../v3/REST/message"),
                params=search | {"Limit": _PAGE, "Offset": offset},
                auth=(self.options["api_key"], self.options["secret_key"]),
            )
            for record in (found := page.get("Data") or ()):
                if record.get("CustomID") == str(lookup.id) and record["Status"] in _FATES:
                    yield Evidence(
                        record.get("ContactAlt"),
                        _FATES[status := record["Status"]],
                        str(record.get("ID", "")),
                        reply=status,
                        is_hard_bounce=status == "hardbounced",
                    )
            if len(found) < _PAGE:
                return


def _entries(response: requests.Response) -> list[dict[str, Any]]:
    return records(dig(json_body(response), "Messages"))


def _is_success(response: requests.Response) -> bool:
    statuses = [entry.get("Status") == "success" for entry in _entries(response)]
    return bool(statuses) and all(statuses)
