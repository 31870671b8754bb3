from collections.abc import Iterator, Mapping
from typing import Any

from ..lookup import LookupClient, LookupFailed
from ..types import Evidence, Fate, Handoff, Lookup, Verdict
from .base import Provider

_MOST_TAGS = 5
_MOST_PAGES = 10
_FATES = {
    "queued": Fate.ACCEPTED,
    "sent": Fate.ACCEPTED,
    "delivered": Fate.DELIVERED,
    "rejected": Fate.REJECTED,
}


class MailerSend(Provider):
    name = "MailerSend"
    api_url = "https://api.mailersend.com/v1/"
    refusals = dict.fromkeys([403, 422], Verdict.UNEXPLAINED)  # its quotas are 422s too
    bad_message = r"\b(to|cc|bcc)\.\d+\.email must be"
    # Anymail says "unknown" for a bulk send, which MailerSend has taken and will work through.
    statuses = {**Provider.statuses, "unknown": Verdict.ACCEPTED}
    hard_bounce = ("type", ["activity.hard_bounced"])
    lookup_interval = 6.0  # it allows 10 searches a minute

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._domain_ids: dict[str, str] = {}

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_token"))

    def stamp(self, message: Any, handoff: Handoff) -> None:
        """It takes no metadata, so our id travels as a tag."""
        tags = list(getattr(message, "tags", None) or ())
        if len(tags) + len(self.send_default("tags") or ()) < _MOST_TAGS:
            message.tags = [*tags, str(handoff.id)]

    def ids_in(self, event: Any) -> list[object]:
        return list(event.tags or ())

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        after, before = client.period(lookup)
        search = {"domain_id": self._domain_id(client, lookup), "tag": str(lookup.id)}
        dates = {"date_from": int(after.timestamp()), "date_to": int(before.timestamp())}
        for record in self._list(client, "emails", search | dates):
            if str(lookup.id) in (record.get("tags") or ()) and record["status"] in _FATES:
                their_id, reason = record.get("message_id"), record.get("suppression_reason")
                fate = _FATES[record["status"]]
                yield Evidence(record["to"], fate, their_id or "", reply=reason or "")

    def _domain_id(self, client: LookupClient, lookup: Lookup) -> str:
        if given := self.options.get("domain_id"):
            return str(given)
        domain = lookup.message.fields.sender.rpartition("@")[2].lower()
        if domain not in self._domain_ids:
            self._domain_ids = {
                d["name"].lower(): d["id"] for d in self._list(client, "domains", {})
            }
        if domain not in self._domain_ids:
            raise LookupFailed('The account lacks the sender\'s domain. Give a "domain_id".')
        return self._domain_ids[domain]

    def _list(self, client: LookupClient, path: str, search: Mapping[str, Any]) -> Iterator[Any]:
        headers = {"Authorization": f"Bearer {self.options['api_token']}"}
        for number in range(1, _MOST_PAGES + 1):
            params = {**search, "limit": 100, "page": number}
            page = client.fetch(self.url(path), params=params, headers=headers)
            yield from page.get("data") or ()
            if not (page.get("links") or {}).get("next"):
                return
