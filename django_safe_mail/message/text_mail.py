"""Writes the commonest mail, UTF-8 text with no attachments, without building MIME objects.

Those take more than half of a caller's time. The bytes are the ones that Django would write, and
whatever is in any way unusual is left to Django.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from email.charset import Charset
from email.utils import format_datetime, formatdate
from typing import Any

import django
from django.conf import settings
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.mail import message as django_message
from django.utils import timezone

from .addresses import PLAIN_ADDRESS
from .policies import QUICK_SMTP, WRITING_POLICY, short_header

_MODERN = django.VERSION >= (6, 0)
_LONGEST_LINE = 78 if _MODERN else 998  # beyond it, Django chooses a transfer encoding
_UTF8 = Charset("utf-8")
_ADDRESS_HEADERS = ("From", "To", "Cc", "Reply-To")
_TAKEN_NAME = re.compile(r"subject|from|to|b?cc|reply-to|mime-version|content-.*", re.IGNORECASE)
_SIMPLE_ADDRESS = re.compile(rf"(?:([\w-]+(?: [\w-]+)*) <)?((?a:{PLAIN_ADDRESS.pattern}))(?(1)>)")


class _Unusual(Exception):
    pass


def write_text_mail(message: EmailMessage, boundary: str) -> bytes | None:
    """None unless it is such a mail. It must have its Message-ID already."""
    if (
        type(message) not in (EmailMessage, EmailMultiAlternatives)
        or message.attachments
        or (message.encoding or settings.DEFAULT_CHARSET) != "utf-8"
        or vars(message).keys() & {"message", "alternative_subtype"}
    ):
        return None
    try:
        content_headers, body = _content(message, boundary)
        head = b"".join([_header(name, value) for name, value in _headers(message)])
    except _Unusual, UnicodeEncodeError:
        return None
    return b"".join([content_headers, head, b"\r\n", body])


def _content(message: Any, boundary: str) -> tuple[bytes, bytes]:
    first = _part(message.body, f"text/{message.content_subtype}")
    if not (isinstance(message, EmailMultiAlternatives) and message.alternatives):
        return first
    if _MODERN or not message.body:
        raise _Unusual
    lines = []
    for headers, body in (first, *(_part(*alternative) for alternative in message.alternatives)):
        lines += [f"--{boundary}\r\n".encode(), headers, b"\r\n", body, b"\r\n"]
    head = f'Content-Type: multipart/alternative; boundary="{boundary}"\r\nMIME-Version: 1.0\r\n'
    return head.encode(), b"".join([*lines, f"--{boundary}--\r\n".encode()])


def _part(text: object, mimetype: str) -> tuple[bytes, bytes]:
    if not isinstance(text, str) or mimetype not in ("text/plain", "text/html"):
        raise _Unusual
    lines = text.encode().splitlines()
    if max(map(len, lines), default=0) > _LONGEST_LINE:
        raise _Unusual
    end = b"\r\n" if _MODERN or text.endswith(("\n", "\r")) else b""
    encoding = f"Content-Transfer-Encoding: {'7bit' if text.isascii() else '8bit'}\r\n"
    rest = f"{encoding}MIME-Version: 1.0\r\n" if _MODERN else f"MIME-Version: 1.0\r\n{encoding}"
    head = f'Content-Type: {mimetype}; charset="utf-8"\r\n{rest}'
    return head.encode(), b"\r\n".join(lines) + end


def _headers(message: EmailMessage) -> Iterator[tuple[str, str]]:
    names = {name.lower() for name in message.extra_headers}
    for name, value in message.extra_headers.items():
        is_text = isinstance(value, str) and value.isascii()
        if _TAKEN_NAME.fullmatch(name) or not is_text or len(names) < len(message.extra_headers):
            raise _Unusual
    yield "Subject", str(message.subject)
    yield "From", str(message.from_email)
    for name, listed in (("To", message.to), ("Cc", message.cc), ("Reply-To", message.reply_to)):
        if listed:
            yield name, ", ".join(map(str, listed))
    if "date" not in names:
        yield "Date", _now()
    yield from message.extra_headers.items()


def _now() -> str:
    if not _MODERN:
        return formatdate(localtime=settings.EMAIL_USE_LOCALTIME)
    zone = timezone.get_current_timezone() if settings.EMAIL_USE_LOCALTIME else UTC
    return format_datetime(datetime.now(zone))


def _header(name: str, value: str) -> bytes:
    simple = _SIMPLE_ADDRESS.fullmatch(value) if name in _ADDRESS_HEADERS else None
    if _MODERN:
        if (simple or name == "Subject") and (line := short_header(name, value)):
            return line
        if name in _ADDRESS_HEADERS and not simple and not value.isascii():
            raise _Unusual  # it may have a domain to encode
        return WRITING_POLICY.fold_binary(*QUICK_SMTP.header_store_parse(name, value))
    encoded = value
    if not value.isascii() and simple:
        encoded = f"{_UTF8.header_encode(simple[1])} <{simple[2]}>"
    elif not value.isascii() and name == "Subject" and value.isprintable():
        encoded = _UTF8.header_encode(value)
    return short_header(name, encoded) or WRITING_POLICY.fold_binary(
        *django_message.forbid_multi_line_headers(name, value, "utf-8")
    )
