from collections.abc import Iterator
from typing import Any

import requests

from ..lookup import LookupClient
from ..types import Evidence, Handoff, Lookup, Verdict
from .base import REJECTS_AFTER_TAKING, Provider

_PAGE = 100
_MOST_PAGES = 5


class Brevo(Provider):
    name = "Brevo"
    api_url = "https://api.brevo.com/v3/"
    refusals = {
        400: Verdict.UNEXPLAINED,
        403: Verdict.UNEXPLAINED,
        "account_under_validation": Verdict.FAULT,
        "not_enough_credits": Verdict.FAULT,
        "permission_denied": Verdict.FAULT,
        "unauthorized": Verdict.FAULT,
        "duplicate_request": Verdict.UNKNOWN,
    }
    error_code_field = "code"
    # A sender that is not verified is an invalid parameter too.
    bad_message = r'(?is)^(?!.*sender).*"(invalid|missing)_parameter"'
    fates = REJECTS_AFTER_TAKING
    hard_bounce = ("event", ["hard_bounce", "invalid_email"])
    metadata_fields = 1000
    smtp_metadata_header = "X-Mailin-custom"
    replay_window = 15 * 60  # its guide says 30 minutes and its changelog 15
    lookup_interval = 0.5

    @property
    def can_look_up(self) -> bool:
        return bool(self.options.get("api_key"))

    def stamp(self, message: Any, handoff: Handoff) -> None:
        super().stamp(message, handoff)
        message.tags = [*(getattr(message, "tags", None) or ()), str(handoff.id)]
        message.extra_headers["idempotencyKey"] = str(handoff.token)

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return super().smtp_headers(handoff) | {"X-Mailin-Tag": str(handoff.id)}

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        if self.error_code(response) == "duplicate_parameter" and response.status_code < 500:
            # This is how Brevo says that it has processed the key before.
            return Verdict.ACCEPTED if handoff.is_replay else Verdict.UNKNOWN
        return super().judge(response, handoff)

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        for address in lookup.recipients:
            for record in self._newest_first(client, address):
                if str(lookup.id) in (record.get("tags") or ()):
                    yield Evidence(record["email"], provider_id=record.get("messageId", ""))
                    break

    def _newest_first(self, client: LookupClient, address: str) -> Iterator[Any]:
        for offset in range(0, _PAGE * _MOST_PAGES, _PAGE):
            page = client.fetch(
                self.url("smtp/emails"),
                params={"email": address, "limit": _PAGE, "offset": offset},
                headers={"api-key": self.options["api_key"]},
            )
            yield from (records := page.get("transactionalEmails") or ())
            if len(records) < _PAGE:
                return
