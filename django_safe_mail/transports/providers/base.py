from collections.abc import Iterator, Mapping
from typing import Any

import requests
from django.conf import settings

from ..http import json_body
from ..lookup import LookupClient
from ..types import Evidence, Handoff, Lookup, Verdict

CORRELATION_KEY = "safe_mail_id"

_ALWAYS_FAULTS = {401: Verdict.FAULT, 429: Verdict.FAULT}


class Provider:
    """A provider of which nothing is known. Subclasses declare what theirs documents."""

    name = ""
    api_url = ""

    refusals: Mapping[int | str, Verdict] = {}
    """The HTTP statuses and error codes that prove that nothing was sent. A code goes first."""
    error_code_field = ""
    statuses: Mapping[str, Verdict] = {
        "sent": Verdict.ACCEPTED,
        "queued": Verdict.ACCEPTED,
        "invalid": Verdict.PERMANENT,
        "rejected": Verdict.PERMANENT,
    }
    """What Anymail's status for a recipient proves."""

    metadata_fields = 0
    """How many it takes. Ours is left out where the caller's leave no room."""
    smtp_metadata_header = ""
    replay_window: float | None = None
    """Seconds for which it remembers an idempotency key."""
    replays_over_smtp = False
    lookup_interval = 0.1
    """Seconds between look-up requests."""
    smtp_password_is: str | None = None
    """The API option whose value is also the SMTP password."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options

    @classmethod
    def relay_options(cls, smtp_backend: Any) -> dict[str, Any]:
        """What an SMTP transport knows of the provider's API, short of PROVIDER_OPTIONS."""
        options = {cls.smtp_password_is: smtp_backend.password} if cls.smtp_password_is else {}
        prefix = f"{cls.name.upper().replace(' ', '_')}_"
        for name, value in getattr(settings, "ANYMAIL", {}).items():
            if name.startswith(prefix):
                options[name.removeprefix(prefix).lower()] = value
        return options

    @property
    def can_look_up(self) -> bool:
        return False

    def url(self, path: str) -> str:
        return f"{(self.options.get('api_url') or self.api_url).rstrip('/')}/{path}"

    def stamp(self, message: Any, handoff: Handoff) -> None:
        """Put our correlation id on a message that Anymail is about to send."""
        theirs = getattr(message, "metadata", {})
        defaults = self.options.get("send_defaults", {}).get("metadata") or {}
        if len({**defaults, **(theirs or {})}) < self.metadata_fields:
            message.metadata = (theirs or {}) | {CORRELATION_KEY: str(handoff.id)}

    def http_headers(self, handoff: Handoff) -> dict[str, str]:
        return {}

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        if not self.smtp_metadata_header:
            return {}
        return {self.smtp_metadata_header: {CORRELATION_KEY: str(handoff.id)}}

    def error_code(self, response: requests.Response) -> str:
        body = json_body(response) if self.error_code_field else None
        return str(body.get(self.error_code_field)) if isinstance(body, dict) else ""

    def is_readable(self, response: requests.Response) -> bool:
        """Whether Anymail's reading of this response can be believed."""
        return True

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        """What a response that is not a readable success proves."""
        status = response.status_code
        if not 400 <= status < 500 or status in (408, 409):
            return Verdict.UNKNOWN
        by_status = self.refusals.get(status) or _ALWAYS_FAULTS.get(status, Verdict.UNKNOWN)
        return self.refusals.get(self.error_code(response), by_status)

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        """The records that carry `lookup.id`. Never trust the API's filter: check each one."""
        raise NotImplementedError
