"""The stored bytes, made fit to look at. The HTML is for a sandboxed frame only."""

import base64
import email
import email.policy
import re
from email.message import EmailMessage
from typing import NamedTuple
from urllib.parse import unquote

from django.utils.encoding import force_str

_LOCKED_DOWN = (
    '<!DOCTYPE html><meta http-equiv="x-dns-prefetch-control" content="off">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    "<style>:where(a[title]) { color: LinkText; text-decoration: underline }</style>"
)
# A browser connects ahead of time for these tags and for links, and no policy forbids that.
_CONNECTING_TAG = re.compile(r"<(?=(?:link|i?frame|meta|base|set|animate)\b)", re.IGNORECASE)
# Wherever it stands, since only a browser knows where a broken tag ends.
_LINK_TARGET = re.compile(r"href(?=\s*=)", re.IGNORECASE)
_CONTENT_ID = re.compile(r"cid:([^\s\"'<>)]+)", re.IGNORECASE)
_MOST_INLINED = 64 * 2**20


class Preview(NamedTuple):
    headers: list[tuple[str, str]]
    text: str
    html: str


def preview(raw: bytes) -> Preview:
    message = email.message_from_bytes(raw, policy=email.policy.default)
    html = _body(message, "html")
    if html:
        html = _LINK_TARGET.sub("title", _CONNECTING_TAG.sub("<x-", html))
        html = _LOCKED_DOWN + _with_inline_images(html, message)
    headers = [(name, str(value)) for name, value in message.items()]
    return Preview(headers, _body(message, "plain"), html)


def _body(message: EmailMessage, subtype: str) -> str:
    if (part := message.get_body((subtype,))) is None:
        return ""
    try:
        return str(part.get_content())
    except LookupError:  # an unknown character set
        return force_str(part.get_payload(decode=True), errors="replace")


def _with_inline_images(html: str, message: EmailMessage) -> str:
    images = {}
    for part in message.walk():
        if part["Content-ID"] and re.fullmatch(r"image/[\w.+-]+", kind := part.get_content_type()):
            data = base64.b64encode(part.get_content()).decode()
            images[str(part["Content-ID"]).strip("<> ")] = f"data:{kind};base64,{data}"
    room = _MOST_INLINED

    def inline(match: re.Match[str]) -> str:
        nonlocal room
        image = images.get(unquote(match[1]), match[0])
        room -= len(image)
        return image if room > 0 else match[0]

    return _CONTENT_ID.sub(inline, html)
