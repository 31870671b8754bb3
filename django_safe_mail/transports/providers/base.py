import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import requests
from django.conf import settings

from ..http import json_body
from ..lookup import LookupClient
from ..types import Answer, Evidence, Fate, Handoff, Lookup, Verdict
from ..wording import blames_account

CORRELATION_KEY = "safe_mail_id"

_EVERYWHERE = {
    **dict.fromkeys([401, 402, 407, 429], Verdict.FAULT),
    403: Verdict.UNEXPLAINED,
    413: Verdict.PERMANENT,
}
_TAKEN = ("queued", "sent", "deferred", "autoresponded", "opened", "clicked", "subscribed")


class Provider:
    """A provider of which nothing is known. Subclasses declare what theirs documents."""

    name = ""
    api_url = ""
    eu_api_url = ""
    """For look-ups behind an SMTP relay whose host has `.eu.` in it."""

    refusals: Mapping[int | str, Verdict] = {}
    """The HTTP statuses and error codes that prove that nothing was sent. A code goes first.

    `PERMANENT` is for what is documented to be about one message, `FAULT` for what concerns the
    whole transport, and `UNEXPLAINED` for the rest, such as a sender that is not verified.
    """
    error_code_field = ""
    """Under a 4xx, a code that `refusals` lacks is an unexplained refusal."""
    bad_message = ""
    """A pattern. An unexplained refusal whose body matches it is about the message after all."""
    statuses: Mapping[str, Verdict] = {
        "sent": Verdict.ACCEPTED,
        "queued": Verdict.ACCEPTED,
        "invalid": Verdict.PERMANENT,
        "rejected": Verdict.PERMANENT,
    }
    """What Anymail's status for a recipient proves."""

    fates: Mapping[str, Fate] = {
        **dict.fromkeys(_TAKEN, Fate.ACCEPTED),
        **{fate.value: fate for fate in Fate},
        "failed": Fate.REJECTED,
    }
    """What each of Anymail's event types proves. Any other proves nothing."""
    hard_bounce: tuple[str, Collection[object]] = ("", ())
    """A dotted path in the provider's own event, and the values that mean a hard bounce.

    Anymail's reason serves where that is missing, but it calls many soft bounces "bounced" too.
    """

    metadata_fields = 0
    metadata_bytes: float = float("inf")
    """How much it takes. Ours is left out where the caller's leaves no room."""
    smtp_metadata_header = ""
    replay_window: float | None = None
    """Seconds for which it remembers an idempotency key."""
    replays_over_smtp = False
    lookup_interval = 0.1
    """Seconds between look-up requests."""
    smtp_username_is: str | None = None
    smtp_password_is: str | None = None
    """The API options whose values are also the SMTP login."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = options

    @classmethod
    def relay_options(cls, smtp_backend: Any) -> dict[str, Any]:
        """What an SMTP transport knows of the provider's API, short of PROVIDER_OPTIONS."""
        login = {
            cls.smtp_username_is: smtp_backend.username,
            cls.smtp_password_is: smtp_backend.password,
        }
        options = {name: value for name, value in login.items() if name}
        if cls.eu_api_url and ".eu." in str(smtp_backend.host).lower():
            options["api_url"] = cls.eu_api_url
        prefix = f"{cls.name.upper().replace(' ', '_')}_"
        for name, value in getattr(settings, "ANYMAIL", {}).items():
            if name.startswith(prefix):
                options[name.removeprefix(prefix).lower()] = value
        return options

    def url(self, path: str) -> str:
        return f"{(self.options.get('api_url') or self.api_url).rstrip('/')}/{path}"

    # Marking a mail as ours.

    def stamp(self, message: Any, handoff: Handoff) -> None:
        """Put our correlation id on a message that Anymail is about to send."""
        stamped = (getattr(message, "metadata", None) or {}) | {CORRELATION_KEY: str(handoff.id)}
        shared = (self.send_default("metadata") or {}) | stamped
        personal = (getattr(message, "merge_metadata", None) or {}).values()
        if all(self.has_room(message, shared | own) for own in personal or [{}]):
            message.metadata = stamped

    def has_room(self, message: Any, metadata: dict[str, Any]) -> bool:
        size = len(json.dumps(metadata, default=str))
        return len(metadata) <= self.metadata_fields and size <= self.metadata_bytes

    def send_default(self, name: str) -> Any:
        return self.options.get("send_defaults", {}).get(name)

    def http_headers(self, handoff: Handoff) -> dict[str, str]:
        return {}

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        if not self.smtp_metadata_header:
            return {}
        return {self.smtp_metadata_header: {CORRELATION_KEY: str(handoff.id)}}

    # Reading the reply to a hand-off.

    def error_code(self, response: requests.Response) -> str:
        return str(dig(json_body(response), self.error_code_field) or "")

    def is_readable(self, response: requests.Response) -> bool:
        """Whether Anymail's reading of this response can be believed."""
        return True

    def read_status(self, address: str, status: str, result: Any) -> tuple[Verdict, str]:
        """The verdict and the reply for one recipient. `result` is the `anymail_status`."""
        return self.statuses.get(status, Verdict.UNKNOWN), str(status)

    def read_entries(self, response: requests.Response) -> list[Answer]:
        """The result for each message of a batch, in order, where Anymail's statuses say less."""
        return []

    def judge(self, response: requests.Response, handoff: Handoff) -> Verdict:
        """What a response that is not a readable success proves."""
        status = response.status_code
        if not 400 <= status < 500 or status in (408, 409, 499):
            return Verdict.UNKNOWN
        code, body = self.error_code(response), response.content.decode(errors="replace")
        unlisted = Verdict.UNEXPLAINED if code else Verdict.UNKNOWN
        by_status = self.refusals.get(status) or _EVERYWHERE.get(status, unlisted)
        verdict = self.refusals.get(code, by_status)
        if verdict is Verdict.UNEXPLAINED and self.bad_message:
            verdict = Verdict.PERMANENT if re.search(self.bad_message, body) else verdict
        return (
            verdict if verdict is by_status is Verdict.PERMANENT else unless_account(verdict, body)
        )

    # Reading one of Anymail's tracking events.

    def ids_in(self, event: Any) -> list[object]:
        """What may be our correlation id."""
        return [found] if (found := dig(event.metadata, CORRELATION_KEY)) else []

    def fate_of(self, event: Any) -> Fate | None:
        return self.fates.get(event.event_type)

    def is_hard_bounce(self, event: Any) -> bool:
        path, values = self.hard_bounce
        if event.event_type != "bounced":
            return False
        if (kind := dig(event.esp_event, path)) is None:
            return event.reject_reason in ("bounced", "invalid")
        return kind in values

    # Looking a mail up.

    @property
    def can_look_up(self) -> bool:
        return False

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        """The records that carry `lookup.id`. Never trust the API's filter: check each one."""
        raise NotImplementedError


REJECTS_AFTER_TAKING = {**Provider.fates, "rejected": Fate.BOUNCED, "failed": Fate.BOUNCED}
"""The `fates` of a provider that has events only for mail that it took."""


def unless_account(verdict: Verdict, reply: str) -> Verdict:
    """A code for a bad message may also be used for a fault of the account, as its words show."""
    return (
        Verdict.UNEXPLAINED if verdict is Verdict.PERMANENT and blames_account(reply) else verdict
    )


def dig(value: Any, path: str) -> Any:
    """What is at a dotted path in nested dicts, or None."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return value


def records(value: Any) -> list[dict[str, Any]]:
    """A list of JSON objects, or an empty one if it is anything else."""
    is_fit = isinstance(value, list) and all(isinstance(item, dict) for item in value)
    return value if is_fit else []
