import requests

from ..http import json_body
from ..types import Handoff, Verdict
from .base import Provider


class Mailjet(Provider):
    name = "Mailjet"
    refusals = {400: Verdict.PERMANENT, 403: Verdict.FAULT}
    statuses = {**Provider.statuses, "failed": Verdict.PERMANENT}
    metadata_fields = 1000
    smtp_metadata_header = "X-MJ-EventPayload"

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        body = json_body(response)
        # Part of a batch can succeed under a 400, so the body must show that none did.
        if response.status_code == 400 and (body is None or b'"success"' in response.content):
            return Verdict.UNKNOWN
        return super().judge(response, handoff)
