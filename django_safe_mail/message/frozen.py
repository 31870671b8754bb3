"""The stored form: one line of JSON, then the RFC 5322 bytes."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

FORM_VERSION = 1


@dataclass(frozen=True, slots=True)
class FrozenMessage:
    raw: bytes
    fields: dict[str, Any]
    """The envelope, and what else MIME cannot hold. `freeze()` lists the keys."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.raw).hexdigest()

    def pack(self) -> bytes:
        return json.dumps(self.fields, separators=(",", ":")).encode() + b"\n" + self.raw

    @classmethod
    def unpack(cls, packed: bytes, sha256: str) -> Self:
        """Raises ValueError unless `packed` is whole."""
        line, _, raw = packed.partition(b"\n")
        message = cls(raw, json.loads(line))
        if message.sha256 != sha256:
            raise ValueError("The stored message does not match its checksum.")
        return message
