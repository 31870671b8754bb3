import requests

from ..http import json_body
from ..types import Verdict
from .base import Provider


class AmazonSes(Provider):
    name = "Amazon SES"
    refusals = {
        "MessageRejected": Verdict.PERMANENT,
        "BadRequestException": Verdict.PERMANENT,
        "NotFoundException": Verdict.PERMANENT,
        "MailFromDomainNotVerifiedException": Verdict.PERMANENT,
        "AccountSuspendedException": Verdict.FAULT,
        "SendingPausedException": Verdict.FAULT,
        "LimitExceededException": Verdict.FAULT,
        "ThrottlingException": Verdict.FAULT,
        403: Verdict.FAULT,
    }
    statuses = {**Provider.statuses, "failed": Verdict.PERMANENT}
    metadata_fields = 1000
    smtp_metadata_header = "X-Metadata"

    def error_code(self, response: requests.Response) -> str:
        body = json_body(response)
        in_body = body.get("code") or body.get("__type") if isinstance(body, dict) else ""
        code = str(response.headers.get("X-Amzn-ErrorType") or in_body)
        return code.partition(":")[0].rpartition("#")[2]
