import json
import re
from email.policy import default
from typing import Any

import requests

from ..http import json_body
from ..types import Answer, Verdict
from .base import CORRELATION_KEY, REJECTS_AFTER_TAKING, Provider, dig, records

_ACCOUNT_FAULTS = (
    *("AccountSuspendedException", "SendingPausedException", "AccountSendingPausedException"),
    *("LimitExceededException", "ThrottlingException", "Throttling"),
)
_BULK_STATUSES = {
    "SUCCESS": Verdict.ACCEPTED,
    "MESSAGE_REJECTED": Verdict.PERMANENT,  # a virus
    "INVALID_PARAMETER": Verdict.PERMANENT,
    "TRANSIENT_FAILURE": Verdict.TEMPORARY,
    "ACCOUNT_DAILY_QUOTA_EXCEEDED": Verdict.FAULT,
    "ACCOUNT_SENDING_PAUSED": Verdict.FAULT,
    "ACCOUNT_SUSPENDED": Verdict.FAULT,
    "ACCOUNT_THROTTLED": Verdict.FAULT,
}
_LONGEST_TEMPLATE_HEADER = 870
_OUR_ID = re.compile(rf'"{CORRELATION_KEY}":\s*"([0-9a-f\s-]+)"')


class AmazonSes(Provider):
    name = "Amazon SES"
    refusals = {
        403: Verdict.FAULT,
        **dict.fromkeys(_ACCOUNT_FAULTS, Verdict.FAULT),
        "BadRequestException": Verdict.PERMANENT,
        "InvalidParameterValue": Verdict.PERMANENT,
        "AccessDenied": Verdict.UNEXPLAINED,  # a policy can name the senders that it allows
        "AccessDeniedException": Verdict.UNEXPLAINED,
    }
    fates = REJECTS_AFTER_TAKING
    hard_bounce = ("bounce.bounceType", ["Permanent"])
    metadata_fields = 1000
    smtp_metadata_header = "X-Metadata"

    def has_room(self, message: Any, metadata: dict[str, Any]) -> bool:
        if getattr(message, "template_id", None):
            return len(json.dumps(metadata, default=str)) <= _LONGEST_TEMPLATE_HEADER
        return True

    def error_code(self, response: requests.Response) -> str:
        if in_xml := re.search(rb"<Code>(\w+)</Code>", response.content):  # version 1 of the API
            return in_xml[1].decode()
        body = json_body(response)
        code = response.headers.get("X-Amzn-ErrorType") or dig(body, "code") or dig(body, "__type")
        return str(code or "").partition(":")[0].rpartition("#")[2]

    def read_entries(self, response: requests.Response) -> list[Answer]:
        body = json_body(response) if response.status_code == 200 else None
        return [_read_entry(entry) for entry in records(dig(body, "BulkEmailEntryResults"))]

    def ids_in(self, event: Any) -> list[object]:
        """Python folds a long header into encoded words, which Anymail cannot read back."""
        headers = records(dig(event.esp_event, "mail.headers"))
        values = (
            str(h.get("value")) for h in headers if str(h.get("name")).lower() == "x-metadata"
        )
        decoded = " ".join(default.header_fetch_parse("X-Metadata", value) for value in values)
        return super().ids_in(event) or ["".join(i.split()) for i in _OUR_ID.findall(decoded)]


def _read_entry(entry: dict[str, Any]) -> Answer:
    if not isinstance(status := entry.get("Status"), str):
        return Answer(Verdict.UNKNOWN)
    reply = f"{status} {entry.get('Error') or ''}"
    verdict = _BULK_STATUSES.get(status, Verdict.UNEXPLAINED)
    return Answer(verdict, reply, str(entry.get("MessageId") or ""))
