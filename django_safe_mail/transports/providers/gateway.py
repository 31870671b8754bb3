from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ..lookup import LookupClient
from ..types import Evidence, Fate, Lookup, Verdict
from .base import Provider

_MOST_PAGES = 100


class Gateway(Provider):
    name = "Gateway"
    refusals = {
        **dict.fromkeys([400, 413, 422], Verdict.PERMANENT),
        **dict.fromkeys([403, 404, 405], Verdict.FAULT),
    }
    lookup_interval = 0.01

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("lookup_url"))

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        params: dict[str, Any] = {"id": str(lookup.id)}
        for _ in range(_MOST_PAGES):
            page = client.fetch(
                self.options["lookup_url"], params=params, headers=self.options["headers"]
            )
            for event in page.get("events") or ():
                if event.get("id") == str(lookup.id) and (evidence := read_event(event)):
                    yield evidence
            if not page.get("next"):
                return
            params["cursor"] = page["next"]


def read_event(event: dict[str, Any]) -> Evidence | None:
    """One status event, from a look-up or the webhook. None if its status is not one of ours."""
    if (status := str(event.get("status")).lower()) not in list(Fate):
        return None
    at = datetime.fromisoformat(event["at"]) if event.get("at") else None
    return Evidence(
        str(event["recipient"]),
        Fate(status),
        provider_id=str(event.get("message_id") or ""),
        at=at and at.replace(tzinfo=at.tzinfo or UTC),
        reply=str(event.get("reason") or ""),
    )
