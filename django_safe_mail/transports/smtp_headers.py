"""The headers that SMTP puts in front of the frozen bytes: a relay's, and that of the try."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

TRY_HEADER = "X-Safe-Mail-Try"


def try_id(token: UUID, accepted: Iterable[str]) -> str:
    """Ties a copy in a mailbox to one hand-off, and to the recipients that the server took.

    Retries and resends share a Message-ID. The token stays secret, so the id shows no Bcc.
    """
    return hashlib.sha256(repr((token.hex, sorted(accepted))).encode()).hexdigest()[:32]


def try_header(token: UUID, accepted: Iterable[str]) -> bytes:
    return f"{TRY_HEADER}: {try_id(token, accepted)}\r\n".encode()


def stamp(raw: bytes, headers: Mapping[str, Any]) -> bytes:
    """A dict becomes JSON, and joins the caller's JSON. The caller's other values win."""
    if not headers:
        return raw
    end_of_head = raw.find(b"\r\n\r\n") + 2
    head = raw[:end_of_head]
    for name, value in headers.items():
        pattern = rb"^" + re.escape(name.encode()) + rb":(.*\n(?:[ \t].*\n)*)"
        if theirs := re.search(pattern, head, re.IGNORECASE | re.MULTILINE):
            if not isinstance(value, dict) or (given := _json_object(theirs[1])) is None:
                continue
            value = _merge(given, value)
            head = head[: theirs.start()] + head[theirs.end() :]
        text = json.dumps(value) if isinstance(value, dict) else value
        if len(text) > 900:
            text = json.dumps(value, separators=(",\r\n ", ":"))
        head = f"{name}: {text}\r\n".encode() + head
    return head + raw[end_of_head:]


def _json_object(folded: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(folded.replace(b"\r\n", b""))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _merge(theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    merged = theirs | ours
    for name, value in ours.items():
        if isinstance(value, dict) and isinstance(theirs.get(name), dict):
            merged[name] = theirs[name] | value
    return merged
