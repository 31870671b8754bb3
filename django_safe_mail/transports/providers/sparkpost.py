from typing import Any

from ..types import Handoff, Verdict
from .base import CORRELATION_KEY, Provider


class SparkPost(Provider):
    name = "SparkPost"
    refusals = {
        **dict.fromkeys([400, 413, 415, 422], Verdict.PERMANENT),
        **dict.fromkeys([403, 420], Verdict.FAULT),
    }
    metadata_fields = 1000

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return {"X-MSYS-API": {"metadata": {CORRELATION_KEY: str(handoff.id)}}}
