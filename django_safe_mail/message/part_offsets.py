"""Bodies and attachments exactly as the caller gave them, without storing them twice.

MIME changes line endings, so a backend that reads `message.attachments` cannot be served from
a parse. A part's offsets say where its content lies in the raw message and how to undo the
encoding. They are checked when made, and hold a copy only if no part gives the content back.
"""

import base64
import binascii
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple, NotRequired, TypedDict

_ENCODING = re.compile(rb"\nContent-Transfer-Encoding: *(base64|quoted-printable)", re.IGNORECASE)


class PartOffsets(TypedDict):
    """It has either `copy`, or `span`, `encoding` and `lf`."""

    text: bool
    size: int
    span: NotRequired[list[int]]
    encoding: NotRequired[str | None]
    lf: NotRequired[bool]
    """The caller's lines ended in LF, which MIME made CRLF."""
    copy: NotRequired[str]


class _Part(NamedTuple):
    span: list[int]
    encoding: str | None


class PartFinder:
    def __init__(self, raw: bytes, boundary_prefix: str, *, may_copy: bool) -> None:
        self._parts = deque(_parts(raw, f"\r\n--{boundary_prefix}".encode()))
        self._raw = raw
        self._may_copy = may_copy

    def find(self, content: str | bytes) -> PartOffsets:
        """Call this in the order of the message's parts."""
        wanted = as_bytes(content)
        found = PartOffsets(text=isinstance(content, str), size=len(wanted))
        for skipped, (span, encoding) in enumerate(self._parts if wanted else ()):
            try:
                decoded = _decode(self._raw, span, encoding)
            except binascii.Error:
                continue
            as_given = decoded.startswith(wanted)
            if as_given or (
                b"\r" not in wanted and decoded.startswith(wanted.replace(b"\n", b"\r\n"))
            ):
                for _ in range(skipped + 1):
                    self._parts.popleft()
                return {**found, "span": span, "encoding": encoding, "lf": not as_given}
        return {**found, "copy": base64.b64encode(wanted if self._may_copy else b"").decode()}


def read_part(raw: bytes, part: PartOffsets) -> str | bytes:
    if "copy" in part:
        content = base64.b64decode(part["copy"])
    else:
        content = _decode(raw, part["span"], part["encoding"])
        content = (content.replace(b"\r\n", b"\n") if part["lf"] else content)[: part["size"]]
    return content.decode(errors="surrogatepass") if part["text"] else content


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="surrogatepass") if isinstance(content, str) else content


def _parts(raw: bytes, delimiter: bytes) -> Iterator[_Part]:
    start = 0
    while start < len(raw):
        if (end := raw.find(delimiter, start + 1)) < 0:
            end = len(raw)
        if (gap := raw.find(b"\r\n\r\n", start, end)) >= 0:
            encoding = _ENCODING.search(raw, start, gap)
            yield _Part([gap + 4, end], encoding[1].decode().lower() if encoding else None)
        start = end


def _decode(raw: bytes, span: list[int], encoding: str | None) -> bytes:
    encoded = raw[span[0] : span[1]]
    if encoding == "base64":
        return binascii.a2b_base64(encoded)
    return binascii.a2b_qp(encoded) if encoding else encoded
