"""From Django's message to the bytes that its SMTP backend would write, but faster."""

import email.policy
import inspect
import secrets
from collections.abc import Callable
from email.generator import BytesGenerator
from email.message import Message
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

import django
from django.core.mail import EmailMessage

from .policies import QUICK_SMTP, LegacyPolicy, ModernPolicy

_MODERN = django.VERSION >= (6, 0)
_WRITING_POLICY = ModernPolicy() if _MODERN else LegacyPolicy()
_SEALED_TYPES = {
    "multipart/signed",
    "multipart/encrypted",
    "application/pkcs7-mime",
    "application/x-pkcs7-mime",
}
_STOCK_WRITERS = {"email.message", "django.core.mail.message"}


class Rendered(NamedTuple):
    raw: bytes
    message_id: str
    boundary_prefix: str
    sealed: bool
    """Signed or encrypted: only these very bytes will do."""


def render(message: EmailMessage) -> Rendered:
    customised = type(message).message is not EmailMessage.message
    wants_policy = _MODERN and _takes_policy(type(message).message)
    policy = email.policy.SMTP if customised else QUICK_SMTP
    mime: Any = message.message(policy=policy) if wants_policy else message.message()
    prefix = f"=_{secrets.token_hex(11)}"
    sealed = _is_sealed(mime)
    if type(mime).as_bytes.__module__ not in _STOCK_WRITERS:
        raw = mime.as_bytes() if _MODERN else mime.as_bytes(linesep="\r\n")
    else:
        _set_boundaries(mime, prefix)
        raw = flatten(mime, mime.policy if sealed else _WRITING_POLICY)
    sealed = sealed or (customised and b"\n-----BEGIN PGP " in raw)
    return Rendered(raw, str(mime["Message-ID"] or "").strip(), prefix, sealed)


def flatten(mime: Message, policy: Any) -> bytes:
    output = BytesIO()
    _Writer(output, mangle_from_=False, policy=policy).flatten(mime, linesep="\r\n")
    return output.getvalue()


@cache
def _takes_policy(method: Callable[..., Any]) -> bool:
    return len(inspect.signature(method).parameters) > 1


def _is_sealed(part: Any) -> bool:
    kind = part.get_content_type()
    if kind.startswith("multipart/") and part.is_multipart() and kind not in _SEALED_TYPES:
        return any(map(_is_sealed, part.get_payload()))
    return kind in _SEALED_TYPES


def _set_boundaries(mime: Message, prefix: str) -> None:
    # Left to itself, the generator compiles a new pattern and searches the body for each one.
    for number, part in enumerate(mime.walk()):
        if part.is_multipart() and part.get_content_maintype() == "multipart":
            part.set_boundary(part.get_boundary() or f"{prefix}.{number}_")


class _Writer(BytesGenerator):
    def _write_lines(self, lines: str) -> None:
        if "\r" in lines:
            lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        self.write(lines.replace("\n", "\r\n"))
