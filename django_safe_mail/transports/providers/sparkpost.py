from collections.abc import Iterator
from datetime import datetime
from itertools import batched
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ..lookup import LookupClient
from ..types import Evidence, Fate, Handoff, Lookup, Verdict
from .base import CORRELATION_KEY, Provider, dig

_MOST_PAGES = 10
_ADDRESSES_AT_ONCE = 20  # a URL may have 4,096 characters
_HARD_BOUNCE_CLASSES = ["10", "30"]
_FATES = {
    **dict.fromkeys(["injection", "delay", "open", "click"], Fate.ACCEPTED),
    **dict.fromkeys(["policy_rejection", "generation_rejection"], Fate.REJECTED),
    "generation_failure": Fate.REJECTED,
    "delivery": Fate.DELIVERED,
    "bounce": Fate.BOUNCED,
    "spam_complaint": Fate.COMPLAINED,
}


class SparkPost(Provider):
    name = "SparkPost"
    api_url = "https://api.sparkpost.com/api/v1/"
    eu_api_url = "https://api.eu.sparkpost.com/api/v1/"
    refusals = {
        **dict.fromkeys([400, 403, 415, 422], Verdict.UNEXPLAINED),
        420: Verdict.FAULT,
    }
    # Invalid data, a missing field, or no valid recipient.
    bad_message = r'"code"\s*:\s*"?(1300|1400|5002)\b'
    hard_bounce = ("msys.message_event.bounce_class", _HARD_BOUNCE_CLASSES)
    metadata_fields = 1000
    smtp_password_is = "api_key"
    lookup_interval = 1.0

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key"))

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return {"X-MSYS-API": {"metadata": {CORRELATION_KEY: str(handoff.id)}}}

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        """Its events cannot be searched by metadata, so search by recipient."""
        for addresses in batched(lookup.recipients, _ADDRESSES_AT_ONCE):
            for event in self._search(client, lookup, addresses):
                is_ours = dig(event, f"rcpt_meta.{CORRELATION_KEY}") == str(lookup.id)
                if is_ours and event["type"] in _FATES:
                    at = event.get("timestamp")
                    yield Evidence(
                        event.get("raw_rcpt_to") or event["rcpt_to"],
                        _FATES[event["type"]],
                        event.get("transmission_id", ""),
                        datetime.fromisoformat(at) if at else None,
                        event.get("reason", ""),
                        event.get("bounce_class") in _HARD_BOUNCE_CLASSES,
                    )

    def _search(
        self, client: LookupClient, lookup: Lookup, addresses: tuple[str, ...]
    ) -> Iterator[Any]:
        after, _ = client.period(lookup)
        params = {"recipients": ",".join(addresses), "from": f"{after:%Y-%m-%dT%H:%M:%SZ}"}
        headers = {"Authorization": self.options["api_key"]}
        if subaccount := self.options.get("subaccount"):
            headers["X-MSYS-SUBACCOUNT"] = str(subaccount)
        for _page in range(_MOST_PAGES):
            page = client.fetch(self.url("events/message"), params=params, headers=headers)
            yield from page.get("results") or ()
            # Only the cursor is taken from the reply, so that the key goes to no other host.
            following = parse_qs(urlsplit(_next_link(page.get("links"))).query)
            if "cursor" not in following:
                return
            params["cursor"] = following["cursor"][0]


def _next_link(links: Any) -> str:
    """Its reference has shown both a list of links and an object."""
    if isinstance(links, list):
        links = {link.get("rel"): link.get("href") for link in links}
    return str(dig(links, "next") or "")
