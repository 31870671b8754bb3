from collections.abc import Iterator
from typing import Any

from ..gateway_format import read_event
from ..lookup import LookupClient
from ..types import Evidence, Lookup, Verdict
from .base import Provider

_MOST_PAGES = 100


class Gateway(Provider):
    name = "Gateway"
    refusals = {
        **dict.fromkeys([400, 413, 422], Verdict.PERMANENT),
        **dict.fromkeys([404, 405], Verdict.FAULT),
        403: Verdict.UNEXPLAINED,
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
