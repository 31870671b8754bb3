"""The JSON of the gateway protocol: a message going out, and an event coming back."""

import base64
from datetime import UTC, datetime
from email.message import Message
from typing import Any
from uuid import UUID

from django.utils.encoding import force_bytes

from .types import Evidence, Fate


def write_message(message: Any, correlation_id: UUID) -> dict[str, Any]:
    bodies = [(message.body, f"text/{message.content_subtype}"), *message.alternatives]
    return {
        "id": str(correlation_id),
        "from": message.from_email,
        "to": message.to,
        "cc": message.cc,
        "bcc": message.bcc,
        "reply_to": message.reply_to,
        "subject": message.subject,
        "headers": message.extra_headers,
        "bodies": [{"type": kind, "content": _text(text)} for text, kind in bodies if text],
        "attachments": [_attachment(item) for item in message.attachments],
        "tags": getattr(message, "tags", None) or [],
        "metadata": getattr(message, "metadata", None) or {},
    }


def read_event(event: dict[str, Any]) -> Evidence | None:
    """One status event, from a look-up or the webhook. None if its status is not one of ours."""
    if (status := str(event.get("status")).lower()) not in list(Fate):
        return None
    at = datetime.fromisoformat(event["at"]) if event.get("at") else None
    return Evidence(
        str(event["recipient"]),
        Fate(status),
        provider_id=str(event.get("message_id") or ""),
        at=at and at.replace(tzinfo=at.tzinfo or UTC),
        reply=str(event.get("reason") or ""),
        is_hard_bounce=status == Fate.BOUNCED and not event.get("soft"),
    )


def _text(content: str | bytes) -> str:
    return content if isinstance(content, str) else content.decode(errors="replace")


def _attachment(item: Any) -> dict[str, Any]:
    if isinstance(item, Message):
        name, kind, content_id = item.get_filename(), item.get_content_type(), item["Content-ID"]
        content = item.as_bytes() if item.is_multipart() else item.get_payload(decode=True)
    else:
        (name, content, kind), content_id = item, None
    return {
        "name": name,
        "type": kind,
        "content": base64.b64encode(force_bytes(content)).decode(),
        "content_id": content_id and str(content_id).strip("<> "),
    }
