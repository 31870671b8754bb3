"""What the documentation of the first release promised of a mail, as JSON can hold it."""

import json
from datetime import datetime

_OF_MAIL = (
    *("state", "subject", "sender", "message_id", "size", "attachments"),
    *("key", "purpose", "transport", "priority", "about_type", "about_id", "resend_of_id"),
    *("created_at", "handoff_started_at", "accepted_at", "settled_at", "expires_at"),
)
_OF_RECIPIENT = (
    *("address", "status", "reply", "provider_id"),
    *("delivered_at", "bounced_at", "complained_at"),
)
_OF_EVENT = ("id", "at", "kind", "state", "actor", "detail")


def documented(mail):
    found = _pick(mail, _OF_MAIL) | {
        "recipients": [_pick(recipient, _OF_RECIPIENT) for recipient in mail.recipients],
        "events": [_pick(event, _OF_EVENT) for event in mail.events.order_by("pk")],
    }
    return json.loads(json.dumps(found, default=_as_text))


def _pick(source, names):
    return {name: getattr(source, name) for name in names}


def _as_text(value):
    return value.isoformat() if isinstance(value, datetime) else str(value)
