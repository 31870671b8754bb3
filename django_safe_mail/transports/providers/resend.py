from typing import Any

from ..types import Handoff, Verdict
from .base import Provider


class Resend(Provider):
    name = "Resend"
    refusals = {
        400: Verdict.PERMANENT,
        422: Verdict.PERMANENT,
        403: Verdict.FAULT,  # a bad key, or a domain that is not verified yet
    }
    metadata_fields = 1000
    smtp_metadata_header = "X-Metadata"
    replay_window = 24 * 3600
    replays_over_smtp = True

    def http_headers(self, handoff: Handoff) -> dict[str, str]:
        return {"Idempotency-Key": str(handoff.token)}

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return super().smtp_headers(handoff) | {"Resend-Idempotency-Key": str(handoff.token)}
