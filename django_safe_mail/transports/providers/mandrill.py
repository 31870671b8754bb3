import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from ..http import json_body
from ..lookup import LookupClient
from ..types import Evidence, Fate, Lookup, Verdict
from .base import CORRELATION_KEY, Provider, dig, records

_ABOUT_THE_RECIPIENT = (None, "hard-bounce", "soft-bounce", "spam", "unsub", "custom", "invalid")
_FATES = {
    **dict.fromkeys(["sent", "queued", "scheduled", "deferred"], Fate.ACCEPTED),
    **dict.fromkeys(["bounced", "soft-bounced"], Fate.BOUNCED),
    "spam": Fate.COMPLAINED,
    "unsub": Fate.UNSUBSCRIBED,
    "rejected": Fate.REJECTED,
}


class Mandrill(Provider):
    name = "Mandrill"
    api_url = "https://mandrillapp.com/api/1.0/"
    refusals = {
        "Invalid_Key": Verdict.FAULT,
        "PaymentRequired": Verdict.FAULT,
    }
    error_code_field = "name"
    bad_message = r'(?s)^(?!.*\bkey\b).*"ValidationError"'  # an empty API key is one too
    statuses = {**Provider.statuses, "scheduled": Verdict.ACCEPTED}
    hard_bounce = ("event", ["hard_bounce"])
    metadata_fields = 1000
    metadata_bytes = 250
    smtp_metadata_header = "X-MC-Metadata"
    smtp_password_is = "api_key"
    lookup_interval = 3.0  # it allows 20 searches a minute

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key"))

    def read_status(self, address: str, status: str, result: Any) -> tuple[Verdict, str]:
        """Anymail drops the reason, and a sender that is not verified is "rejected" too."""
        entries = records(json_body(result.esp_response))
        entry = next((entry for entry in entries if entry.get("email") == address), {})
        status, reason = str(entry.get("status", status)), entry.get("reject_reason")
        verdict = self.statuses.get(status, Verdict.UNKNOWN)
        if status == "rejected" and reason not in _ABOUT_THE_RECIPIENT:
            verdict = Verdict.UNEXPLAINED
        return verdict, f"{status} {reason or ''}"

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        """Metadata can be searched only once an account indexes it, so search by recipient."""
        since = lookup.since - timedelta(days=1)  # its days are in the account's time zone
        search = {"key": self.options["api_key"], "date_from": f"{since:%Y-%m-%d}", "limit": 1000}
        for address in lookup.recipients:
            query = {"query": f"full_email:{json.dumps(address)}"}
            for record in client.fetch(
                self.url("messages/search.json"), "POST", json=search | query
            ):
                is_ours = dig(record, f"metadata.{CORRELATION_KEY}") == str(lookup.id)
                if is_ours and (state := record["state"]) in _FATES:
                    yield Evidence(
                        record["email"],
                        _FATES[state],
                        record.get("_id", ""),
                        reply=state,
                        is_hard_bounce=state == "bounced",
                    )
