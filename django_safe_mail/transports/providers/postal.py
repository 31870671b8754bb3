import requests

from ..http import json_body
from ..types import Handoff, Verdict
from .base import Provider

_INVALID = (
    *("AttachmentMissingData", "AttachmentMissingName", "FromAddressMissing", "NoContent"),
    *("NoRecipients", "TooManyBCCAddresses", "TooManyCCAddresses", "TooManyToAddresses"),
    "UnauthenticatedFromAddress",
)


class Postal(Provider):
    name = "Postal"
    refusals = {
        **dict.fromkeys(_INVALID, Verdict.PERMANENT),
        **dict.fromkeys(["AccessDenied", "InvalidServerAPIKey", "ServerSuspended"], Verdict.FAULT),
    }

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        match response.status_code, json_body(response):
            case 200, {"status": "error", "data": {"code": str(code)}}:
                return self.refusals.get(code, Verdict.UNKNOWN)
        return super().judge(response, handoff)
