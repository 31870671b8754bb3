"""Attributes that backends read from a message and that MIME cannot hold, such as Anymail's."""

import json
import re
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

_ANYMAIL = frozenset(
    {
        *("envelope_sender", "esp_extra", "merge_data", "merge_global_data", "merge_headers"),
        *("merge_metadata", "metadata", "send_at", "tags", "template_id"),
        *("track_clicks", "track_opens"),
    }
)
_DJANGO = frozenset(
    {
        *("alternative_subtype", "alternatives", "attachments", "bcc", "body", "cc", "connection"),
        *("content_subtype", "encoding", "extra_headers", "from_email", "mixed_subtype"),
        *("reply_to", "subject", "to"),
    }
)
_CREDENTIAL = re.compile(r"(?:^|_)(?:token|api_?key|secret|password)$|^key$", re.IGNORECASE)


def freeze_extras(message: EmailMessage) -> dict[str, Any]:
    extras = {}
    # On a plain message an added attribute is meant for the backend. A subclass's are its own.
    if type(message) in (EmailMessage, EmailMultiAlternatives):
        for name in sorted(vars(message).keys() - _DJANGO - _ANYMAIL):
            if not name.startswith("_") and not _CREDENTIAL.search(name):
                with suppress(ValueError):
                    extras[name] = _as_json(name, getattr(message, name))
    for name in sorted(_ANYMAIL):
        value = getattr(message, name, type)
        if not isinstance(value, type) and not callable(value):  # Anymail's UNSET is a class
            extras[name] = _freeze_time(value) if name == "send_at" else _as_json(name, value)
    for name in extras.get("esp_extra") or ():
        if _CREDENTIAL.search(str(name)):
            raise ValueError(
                f"esp_extra[{name!r}] is a credential, and the outbox stores none. Give that "
                "account a transport of its own, and choose it with mail_options(transport=...)."
            )
    return extras


def thaw_extras(extras: dict[str, Any]) -> dict[str, Any]:
    thawed: dict[str, Any] = json.loads(json.dumps(extras))  # backends change what they get
    if isinstance(send_at := thawed.get("send_at"), dict):
        thawed["send_at"] = datetime.fromisoformat(send_at["datetime"])
    return thawed


def _as_json(name: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, cls=DjangoJSONEncoder))
    except TypeError as error:
        raise ValueError(f"The message's {name!r} cannot be stored: {error}") from None


def _freeze_time(value: object) -> Any:
    """A naive time means the caller's time zone, which the worker will not know."""
    if not isinstance(value, date):
        return _as_json("send_at", value)
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    aware = timezone.make_aware(moment) if timezone.is_naive(moment) else moment
    return {"datetime": aware.isoformat()}
