from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ...message.frozen import Fields
from ..lookup import LookupClient
from ..types import Evidence, Fate, Handoff, Lookup, Verdict
from .base import CORRELATION_KEY, Provider, dig

_MOST_PAGES = 20
_FATES = {
    **dict.fromkeys(["accepted", "opened", "clicked"], Fate.ACCEPTED),
    "delivered": Fate.DELIVERED,
    "failed": Fate.BOUNCED,
    "complained": Fate.COMPLAINED,
    "unsubscribed": Fate.UNSUBSCRIBED,
    "rejected": Fate.REJECTED,
}


class Mailgun(Provider):
    name = "Mailgun"
    api_url = "https://api.mailgun.net/v3/"
    eu_api_url = "https://api.eu.mailgun.net/v3/"
    refusals = dict.fromkeys(
        [400, 403, 404], Verdict.UNEXPLAINED
    )  # the URL has the sender's domain
    bad_message = r"\b(to|cc|bcc)'? parameter is not a valid address"
    metadata_fields = 1000
    metadata_bytes = 15_000
    smtp_metadata_header = "X-Mailgun-Variables"

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key"))

    def stamp(self, message: Any, handoff: Handoff) -> None:
        super().stamp(message, handoff)
        # Its events can be searched by Message-ID, and not by metadata.
        if not any(name.lower() == "message-id" for name in message.extra_headers):
            message.extra_headers["Message-ID"] = handoff.message.fields.message_id

    def is_hard_bounce(self, event: Any) -> bool:
        data = dig(event.esp_event, "event-data")  # its legacy webhooks have none
        return _is_hard_bounce(data) if data else super().is_hard_bounce(event)

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        fields = lookup.message.fields
        message_id = fields.message_id.strip("<>")
        events_url = self.url(f"{quote(self._domain(fields), safe='')}/events")
        url, params = events_url, {"message-id": message_id, "limit": 300}
        for _ in range(_MOST_PAGES):
            page = client.fetch(url, params=params, auth=("api", self.options["api_key"]))
            for event in page.get("items") or ():
                is_ours = dig(event, f"user-variables.{CORRELATION_KEY}") == str(lookup.id)
                if is_ours and (fate := _FATES.get(event.get("event"))):
                    yield Evidence(
                        event.get("recipient"),
                        Fate.ACCEPTED if event.get("severity") == "temporary" else fate,
                        f"<{message_id}>",
                        reply=dig(event, "delivery-status.message") or "",
                        is_hard_bounce=_is_hard_bounce(event),
                    )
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


def _is_hard_bounce(event: Any) -> bool:
    """Mail that it gave up on, or that the other side blocked, also fails "permanently"."""
    is_final = dig(event, "severity") == "permanent"
    return is_final and dig(event, "reason") in ("bounce", "suppress-bounce")
