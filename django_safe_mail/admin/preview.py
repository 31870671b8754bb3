"""The stored bytes, made fit to look at. The HTML is for a sandboxed frame only."""

import base64
import email
import email.policy
import re
from collections.abc import Iterator
from email.headerregistry import HeaderRegistry
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import unquote

import nh3
from django.forms.utils import flatatt
from django.utils.encoding import force_bytes

_LOCKED_DOWN = (
    '<!DOCTYPE html><meta http-equiv="x-dns-prefetch-control" content="off">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)
_TAGS = nh3.ALLOWED_TAGS | {"address", "big", "button", "font", "label", "main", "section"}
_LOOKS = {
    *("align", "background", "bgcolor", "border", "cellpadding", "cellspacing", "class", "color"),
    *("colspan", "dir", "face", "height", "hidden", "hspace", "id", "lang", "link", "media"),
    *("nowrap", "rowspan", "size", "span", "start", "style", "text", "title", "type", "valign"),
    *("vspace", "width"),
}
_STYLE_SHEET = re.compile(r"<style\b.*?</style>", re.DOTALL)
_CSS_IMAGE = re.compile(r"(url\(\s*['\"]?)(cid:[^\s'\")]+)", re.IGNORECASE)
_MOST_INLINED = 64 * 2**20

# Every header as plain text: Python's address parser raises on some that servers accept.
_POLICY = email.policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))


class Preview(NamedTuple):
    headers: list[tuple[str, str]]
    text: str
    html: str


def preview(raw: bytes) -> Preview:
    message = email.message_from_bytes(raw, policy=_POLICY)
    html = _body(message, "text/html")
    headers = [(name, str(value)) for name, value in message.items()]
    return Preview(headers, _body(message, "text/plain"), html and _disarm(html, _Images(message)))


def _parts(part: Any) -> Iterator[Any]:
    """Not those of an attached mail."""
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        for child in part.get_payload():
            yield from _parts(child)
    elif not part.is_multipart():
        yield part


def _body(message: Message, content_type: str) -> str:
    for part in _parts(message):
        is_attached = part.get_content_disposition() == "attachment"
        if part.get_content_type() == content_type and not is_attached:
            data: bytes = part.get_payload(decode=True)
            try:
                return data.decode(part.get_content_charset("utf-8"), "replace")
            except LookupError, ValueError:  # an unknown character set
                return data.decode(errors="replace")
    return ""


class _Images:
    """The parts that the HTML can name with `cid:`."""

    def __init__(self, message: Message) -> None:
        self._parts = {str(p["Content-ID"]).strip("<> "): p for p in _parts(message)}
        self._room = _MOST_INLINED

    def url(self, given: str) -> str | None:
        scheme, _, name = given.strip().partition(":")
        if scheme.lower() == "data":
            return given
        if scheme.lower() != "cid" or self._room <= 0 or unquote(name) not in self._parts:
            return None
        part = self._parts[unquote(name)]
        # A browser tells the other kinds of image by their bytes, whatever type they are given.
        kind = part.get_content_type()
        kind = kind if re.fullmatch(r"image/[\w.+-]+", kind) else "image/png"
        url = f"data:{kind};base64,{base64.b64encode(part.get_payload(decode=True)).decode()}"
        self._room -= len(url)
        return url if self._room > 0 else None

    def in_css(self, css: str) -> str:
        return _CSS_IMAGE.sub(lambda match: match[1] + (self.url(match[2]) or match[2]), css)


def _disarm(html: str, images: _Images) -> str:
    def attribute(tag: str, name: str, value: str) -> str | None:
        if name == "href":
            # It still looks like a link, and hovering shows its target. A real target would make
            # the browser connect ahead of a click, which no policy can forbid.
            return f"about:srcdoc#{value}"
        if name in ("src", "background"):
            return images.url(value)
        return images.in_css(value) if name == "style" else value

    html = force_bytes(html, errors="replace").decode()
    clean = nh3.clean(
        html,
        tags=_TAGS | {"style", "tfoot"},
        clean_content_tags={"script", "title", "iframe", "noscript", "noembed", "noframes"},
        attributes={"*": _LOOKS, "a": {"href"}, "img": {"src", "alt"}},
        attribute_filter=attribute,
        url_schemes=nh3.ALLOWED_URL_SCHEMES | {"cid", "data"},
    )
    clean = _STYLE_SHEET.sub(lambda sheet: images.in_css(sheet[0]), clean)
    looks = {name: attribute("body", name, value) for name, value in _page_looks(html).items()}
    # With the focus in it, the arrow keys scroll it.
    return f'{_LOCKED_DOWN}<body tabindex="0"{flatatt(looks)}>{clean}'


def _page_looks(html: str) -> dict[str, str]:
    """nh3 drops <html> and <body>, on which most mail sets its background, font and direction."""
    looks: dict[str, str] = {}

    def note(tag: str, name: str, value: str) -> None:
        if tag == "x-page":
            looks[name] = f"{looks.get(name, '')};{value}" if name == "style" else value

    # Under another name the parser reports them, unless they are in a comment for Outlook.
    renamed = re.sub(r"<(?:html|body)(?=\s)", "<x-page", html, flags=re.IGNORECASE)
    nh3.clean(renamed, tags={"x-page"}, attributes={"*": _LOOKS}, attribute_filter=note)
    return looks
