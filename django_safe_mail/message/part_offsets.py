"""Bodies and attachments exactly as the caller gave them, without storing them twice.

MIME changes line endings, so a backend that reads `message.attachments` cannot be served from
a parse. A piece says where its content lies in the raw message and how to undo the encoding.
It is checked when made, and holds a copy of the content only if no part gives it back.
"""

import base64
import binascii
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

Piece = dict[str, Any]

_ENCODING = re.compile(rb"\nContent-Transfer-Encoding: *(base64|quoted-printable)", re.IGNORECASE)


class PieceFinder:
    def __init__(self, raw: bytes, boundary_prefix: str, *, may_copy: bool) -> None:
        self._parts = deque(_parts(raw, f"\r\n--{boundary_prefix}".encode()))
        self._raw = raw
        self._may_copy = may_copy

    def find(self, content: str | bytes) -> Piece:
        """Call this in the order of the message's parts."""
        is_text = isinstance(content, str)
        wanted = content.encode(errors="surrogatepass") if isinstance(content, str) else content
        piece: Piece = {"text": is_text, "size": len(wanted)}
        if wanted and (place := self._search(wanted)):
            return piece | place
        return piece | {"copy": base64.b64encode(wanted if self._may_copy else b"").decode()}

    def _search(self, wanted: bytes) -> Piece | None:
        for skipped, place in enumerate(self._parts):
            try:
                decoded = _decode(self._raw, place)
            except binascii.Error:
                continue
            as_given = decoded.startswith(wanted)
            if as_given or decoded.replace(b"\r\n", b"\n").startswith(wanted):
                for _ in range(skipped + 1):
                    self._parts.popleft()
                return place | {"lf": not as_given}
        return None


def read_piece(raw: bytes, piece: Piece) -> str | bytes:
    if "copy" in piece:
        content = base64.b64decode(piece["copy"])
    else:
        content = _decode(raw, piece)
        content = (content.replace(b"\r\n", b"\n") if piece["lf"] else content)[: piece["size"]]
    return content.decode(errors="surrogatepass") if piece["text"] else content


def _parts(raw: bytes, delimiter: bytes) -> Iterator[Piece]:
    start = 0
    while start < len(raw):
        if (end := raw.find(delimiter, start + 1)) < 0:
            end = len(raw)
        if (gap := raw.find(b"\r\n\r\n", start, end)) >= 0:
            encoding = _ENCODING.search(raw, start, gap)
            yield {"span": [gap + 4, end], "encoding": encoding and encoding[1].decode().lower()}
        start = end


def _decode(raw: bytes, piece: Piece) -> bytes:
    encoded = raw[slice(*piece["span"])]
    if piece["encoding"] == "base64":
        return binascii.a2b_base64(encoded)
    return binascii.a2b_qp(encoded) if piece["encoding"] else encoded
