from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from ..lookup import LookupClient
from ..types import Evidence, Fate, Lookup, Verdict
from .base import CORRELATION_KEY, REJECTS_AFTER_TAKING, Provider, dig

_MOST_PAGES = 10
_FATES = {
    "enqueued": Fate.ACCEPTED,
    "delivered": Fate.DELIVERED,
    "not_delivered": Fate.BOUNCED,
    "opted_out": Fate.ACCEPTED,
}


class Mailtrap(Provider):
    name = "Mailtrap"
    api_url = "https://mailtrap.io/api/"
    refusals = dict.fromkeys([400, 403], Verdict.UNEXPLAINED)
    bad_message = r"'(to|cc|bcc|subject|text|html|attachments)'"
    statuses = {**Provider.statuses, "failed": Verdict.UNEXPLAINED}
    fates = REJECTS_AFTER_TAKING
    hard_bounce = ("event", ["bounce"])
    metadata_fields = 1000
    metadata_bytes = 1000
    lookup_interval = 1.0

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_token")) and not self.options.get("sandbox_id")

    def url(self, path: str) -> str:
        """Its logs are on another host than the ones that take mail."""
        host = urlsplit(given := super().url(path)).hostname or ""
        return self.api_url + path if host.endswith(".api.mailtrap.io") else given

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        """Its logs cannot be searched by our id, so search by recipient."""
        for address in lookup.recipients:
            for record in self._search(client, lookup, address):
                is_ours = dig(record, f"custom_variables.{CORRELATION_KEY}") == str(lookup.id)
                if is_ours and (status := record["status"]) in _FATES:
                    their_id = record.get("message_id", "")
                    yield Evidence(record["to"], _FATES[status], their_id, reply=status)
                    break

    def _search(self, client: LookupClient, lookup: Lookup, address: str) -> Iterator[Any]:
        after, before = client.period(lookup)
        params = {
            "filters[to][operator]": "ci_equal",
            "filters[to][value]": address,
            "filters[sent_after]": f"{after:%Y-%m-%dT%H:%M:%SZ}",
            "filters[sent_before]": f"{before:%Y-%m-%dT%H:%M:%SZ}",
        }
        headers = {"Api-Token": self.options["api_token"]}
        for _ in range(_MOST_PAGES):
            page = client.fetch(self.url("email_logs"), params=params, headers=headers)
            yield from page.get("messages") or ()
            if not (cursor := page.get("next_page_cursor")):
                return
            params["search_after"] = cursor
