from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ...message.frozen import Fields
from ..lookup import LookupClient
from ..types import Evidence, Fate, Handoff, Lookup, Verdict
from .base import CORRELATION_KEY, Provider

_MOST_PAGES = 20


class Mailgun(Provider):
    name = "Mailgun"
    api_url = "https://api.mailgun.net/v3/"
    refusals = {400: Verdict.PERMANENT, 403: Verdict.FAULT, 404: Verdict.FAULT}
    metadata_fields = 1000
    smtp_metadata_header = "X-Mailgun-Variables"

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key"))

    def stamp(self, message: Any, handoff: Handoff) -> None:
        super().stamp(message, handoff)
        # Its events can be searched by Message-ID, and not by metadata.
        if not any(name.lower() == "message-id" for name in message.extra_headers):
            message.extra_headers["Message-ID"] = handoff.message.fields.message_id

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        fields = lookup.message.fields
        message_id = fields.message_id.strip("<>")
        events_url = self.url(f"{quote(self._domain(fields), safe='')}/events")
        url, params = events_url, {"message-id": message_id, "limit": 300}
        for _ in range(_MOST_PAGES):
            page = client.fetch(url, params=params, auth=("api", self.options["api_key"]))
            for event in page.get("items") or ():
                if (event.get("user-variables") or {}).get(CORRELATION_KEY) == str(lookup.id):
                    fate = Fate.DELIVERED if event.get("event") == "delivered" else Fate.ACCEPTED
                    yield Evidence(event.get("recipient"), fate, f"<{message_id}>")
            following = (page.get("paging") or {}).get("next")
            if not page.get("items") or not following:
                return
            # Only the cursor is taken from the reply, so that the key goes to no other host.
            url, params = f"{events_url}/{following.rpartition('/')[2]}", {}

    def _domain(self, fields: Fields) -> str:
        extras = fields.extras
        return str(
            (extras.get("esp_extra") or {}).get("sender_domain")
            or (extras.get("envelope_sender") or "").rpartition("@")[2]
            or self.options.get("sender_domain")
            or fields.sender.rpartition("@")[2]
        )
