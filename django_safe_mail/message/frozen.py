"""The stored form: one line of JSON, then the RFC 5322 bytes."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, Self, TypedDict

from .part_offsets import PartOffsets

FORMAT_VERSION = 1

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Alternative(TypedDict):
    type: str
    content: PartOffsets


class Attachment(TypedDict):
    name: str | None
    type: str
    size: int
    sha256: str
    content: PartOffsets
    head: NotRequired[list[list[str]] | None]
    """The headers of a MIME object, or None if it is a multipart and `content` has them."""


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
    body: PartOffsets
    alternatives: list[Alternative]
    attachments: list[Attachment]
    extras: dict[str, Any]
    unstored: Sequence[str] = ()
    """Attributes of the caller's subclass that a backend must not take for missing."""
    takes_alternatives: bool = True
    """It was an `EmailMultiAlternatives`, which some backends test for."""
    mime_options: Mapping[str, str] = {}
    """`encoding`, `mixed_subtype` and `alternative_subtype`, where they were set."""


@dataclass(frozen=True, slots=True)
class FrozenMessage:
    raw: bytes
    fields: Fields

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()

    def pack(self) -> bytes:
        return _to_json(self.fields._asdict()).encode() + b"\n" + self.raw

    @classmethod
    def unpack(cls, packed: bytes, sha256: str) -> Self:
        """Raises ValueError unless `packed` is whole."""
        line, _, raw = packed.partition(b"\n")
        try:
            # During a deploy, a newer release may store fields that this one can do without.
            known = {k: v for k, v in json.loads(line).items() if k in Fields._fields}
            message = cls(raw, Fields(**known))
        except (AttributeError, TypeError) as error:
            raise ValueError("The stored message lacks its envelope.") from error
        if message.sha256 != sha256:
            raise ValueError("The stored message does not match its checksum.")
        return message
