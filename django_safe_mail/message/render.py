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

from .policies import QUICK_SMTP, WRITING_POLICY
from .text_mail import write_text_mail

_MODERN = django.VERSION >= (6, 0)
_ENCRYPTED_TYPES = {"multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"}
_SEALED_TYPES = {"multipart/signed", *_ENCRYPTED_TYPES}
_STOCK_WRITERS = {"email.message", "django.core.mail.message"}


class Rendered(NamedTuple):
    raw: bytes
    message_id: str
    boundary_prefix: str
    sealed: bool
    """Signed or encrypted: only these very bytes will do."""
    encrypted: bool


def render(message: EmailMessage) -> Rendered:
    """The message must have its Message-ID already."""
    prefix = f"=_{secrets.token_hex(11)}"
    if (raw := write_text_mail(message, f"{prefix}.0_")) is None:
        return render_with_django(message, prefix)
    given = (value for name, value in message.extra_headers.items() if name.lower() == "message-id")
    return Rendered(raw, next(given).strip(), prefix, sealed=False, encrypted=False)


def render_with_django(message: EmailMessage, prefix: str) -> Rendered:
    customised = type(message).message is not EmailMessage.message
    wants_policy = _MODERN and _takes_policy(type(message).message)
    policy = email.policy.SMTP if customised else QUICK_SMTP
    mime: Any = message.message(policy=policy) if wants_policy else message.message()
    types = {part.get_content_type() for part in mime.walk()}
    if type(mime).as_bytes.__module__ not in _STOCK_WRITERS:
        raw = mime.as_bytes() if _MODERN else mime.as_bytes(linesep="\r\n")
    elif types & _SEALED_TYPES or "DKIM-Signature" in mime:
        raw = flatten(mime, mime.policy)  # no short cuts with bytes that someone has signed
    else:
        _set_boundaries(mime, prefix)
        raw = flatten(mime, WRITING_POLICY)
    inline_pgp = customised and b"\n-----BEGIN PGP " in raw
    sealed = inline_pgp or (bool(types & _SEALED_TYPES) and _is_sealed(mime))
    encrypted = inline_pgp or (sealed and bool(types & _ENCRYPTED_TYPES))
    return Rendered(raw, str(mime["Message-ID"] or "").strip(), prefix, sealed, encrypted)


def flatten(mime: Message, policy: Any) -> bytes:
    output = BytesIO()
    _Writer(output, mangle_from_=False, policy=policy).flatten(mime, linesep="\r\n")
    return output.getvalue()


@cache
def _takes_policy(method: Callable[..., Any]) -> bool:
    return len(inspect.signature(method).parameters) > 1


def _is_sealed(part: Any) -> bool:
    """A signed mail that is merely attached does not count."""
    kind = part.get_content_type()
    if kind.startswith("multipart/") and part.is_multipart() and kind not in _SEALED_TYPES:
        return any(map(_is_sealed, part.get_payload()))
    return kind in _SEALED_TYPES


def _set_boundaries(mime: Message, prefix: str) -> None:
    # Left to itself, the generator compiles a new pattern and searches the body for each one.
    for number, part in enumerate(mime.walk()):
        is_multipart = part.is_multipart() and part.get_content_maintype() == "multipart"
        if is_multipart and not part.get_boundary():
            part.set_boundary(f"{prefix}.{number}_")


class _Writer(BytesGenerator):
    def _write_lines(self, lines: str) -> None:
        if "\r" in lines:
            lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        self.write(lines.replace("\n", "\r\n"))
