"""The stored form: one line of JSON, then the RFC 5322 bytes."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .part_offsets import Piece

FORMAT_VERSION = 1


class Fields(NamedTuple):
    """The envelope, and what else MIME cannot hold."""

    sender: str
    recipients: list[str]
    message_id: str
    sealed: bool
    """Signed or encrypted: only the stored bytes will do."""
    trace: dict[str, str]
    subject: str | None
    from_email: str | None
    to: list[str]
    cc: list[str]
    bcc: list[str]
    reply_to: list[str]
    headers: dict[str, str | None]
    content_subtype: str
    body: Piece
    alternatives: list[dict[str, Any]]
    attachments: list[dict[str, Any]]
    extras: dict[str, Any]


@dataclass(frozen=True, slots=True)
class FrozenMessage:
    raw: bytes
    fields: Fields

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()

    def pack(self) -> bytes:
        return json.dumps(self.fields._asdict(), separators=(",", ":")).encode() + b"\n" + self.raw

    @classmethod
    def unpack(cls, packed: bytes, sha256: str) -> Self:
        """Raises ValueError unless `packed` is whole."""
        line, _, raw = packed.partition(b"\n")
        try:
            message = cls(raw, Fields(**json.loads(line)))
        except TypeError as error:
            raise ValueError("The stored message lacks its envelope.") from error
        if message.sha256 != sha256:
            raise ValueError("The stored message does not match its checksum.")
        return message
