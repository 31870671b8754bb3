import requests

from ..http import json_body
from ..types import Handoff, Verdict
from .base import REJECTS_AFTER_TAKING, Provider

_INVALID = (
    *("AttachmentMissingData", "AttachmentMissingName", "FromAddressMissing", "NoContent"),
    *("NoRecipients", "TooManyBCCAddresses", "TooManyCCAddresses", "TooManyToAddresses"),
)


class Postal(Provider):
    name = "Postal"
    refusals = {
        **dict.fromkeys(_INVALID, Verdict.PERMANENT),
        **dict.fromkeys(["AccessDenied", "InvalidServerAPIKey", "ServerSuspended"], Verdict.FAULT),
    }
    fates = REJECTS_AFTER_TAKING

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        match response.status_code, json_body(response):
            case 200, {"status": "error", "data": {"code": str(code)}}:
                return self.refusals.get(code, Verdict.UNEXPLAINED)
        return super().judge(response, handoff)
