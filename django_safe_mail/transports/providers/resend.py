from typing import Any

import requests

from ..types import Fate, Handoff, Verdict
from .base import Provider, dig

_ABOUT_THE_MESSAGE = (
    *("validation_error", "invalid_parameter", "missing_required_field"),
    *("invalid_attachment", "invalid_from_address"),
)
# The events that Anymail has no type for.
_FATES = {
    "email.scheduled": Fate.ACCEPTED,
    "email.failed": Fate.BOUNCED,
    "email.suppressed": Fate.BOUNCED,
}


class Resend(Provider):
    name = "Resend"
    refusals = {
        **dict.fromkeys([400, 403, 422], Verdict.UNEXPLAINED),
        **{f"422 {name}": Verdict.PERMANENT for name in _ABOUT_THE_MESSAGE},
        "403 invalid_api_key": Verdict.FAULT,
    }
    error_code_field = "name"
    hard_bounce = ("data.bounce.type", ["Permanent"])
    metadata_fields = 1000
    smtp_metadata_header = "X-Metadata"
    replay_window = 24 * 3600
    replays_over_smtp = True

    def error_code(self, response: requests.Response) -> str:
        """With the status, since a bad key or an unverified domain is a `validation_error` too."""
        name = super().error_code(response)
        return name and f"{response.status_code} {name}"

    def fate_of(self, event: Any) -> Fate | None:
        return _FATES.get(str(dig(event.esp_event, "type"))) or super().fate_of(event)

    def http_headers(self, handoff: Handoff) -> dict[str, str]:
        return {"Idempotency-Key": str(handoff.token)}

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return super().smtp_headers(handoff) | {"Resend-Idempotency-Key": str(handoff.token)}
