import re
from contextlib import suppress
from email.errors import MessageError
from email.utils import parseaddr
from functools import lru_cache
from typing import Any

import django
import idna
from django.core.mail.backends import smtp
from django.utils.encoding import punycode

# Django's parser costs more than the rest of freezing, and returns these unchanged.
PLAIN_ADDRESS = re.compile(r"[\w+-]+(?:\.[\w+-]+)*@[\w-]+(?:\.[\w-]+)*", re.ASCII)
_NAMED_ADDRESS = re.compile(
    rf"""(?:[\w'-]+(?: [\w'-]+)*|"[\w ,.'-]+") <((?a:{PLAIN_ADDRESS.pattern}))>"""
)
_LAST_DOMAIN = re.compile(r"(?<=@)[^@\s<>]+(?=>?\s*$)")


def envelope_address(address: object) -> str:
    """What Django's SMTP backend would put in MAIL FROM or RCPT TO."""
    text = str(address)
    if PLAIN_ADDRESS.fullmatch(text):
        return text
    return named[1] if (named := _NAMED_ADDRESS.fullmatch(text)) else _parse(text)


def encodable(address: Any) -> Any:
    """Django knows IDNA 2003 only. A domain that needs IDNA 2008 is encoded here, in advance."""
    if (text := str(address)).isascii() or not (domain := _LAST_DOMAIN.search(text)):
        return address
    try:
        punycode(domain[0])
    except UnicodeError:
        with suppress(UnicodeError):
            encoded = idna.encode(domain[0], uts46=True).decode()
            return text[: domain.start()] + encoded + text[domain.end() :]
    return address


@lru_cache(maxsize=256)
def _parse(text: str) -> str:
    try:
        spec = _ask_django(encodable(text))
    except (ValueError, MessageError, AttributeError, IndexError) as error:
        raise ValueError(f"Invalid address {text!r}: {error}") from None
    if not spec.isascii() or "=?utf-8?" in spec:
        raise ValueError(f"Invalid address {text!r}: the part before the @ must be ASCII")
    if not spec or not spec.isprintable() or (" " in spec and "@" not in spec):
        raise ValueError(f"Invalid address {text!r}")
    return spec


def _ask_django(text: str) -> str:
    if django.VERSION >= (6, 0):
        return str(smtp.EmailBackend.prep_address(None, text))  # type: ignore[arg-type]
    return parseaddr(smtp.sanitize_address(text, "utf-8"))[1]  # type: ignore[attr-defined]


def canonical(address: object) -> str:
    """One spelling for an address, however a person or a provider wrote it."""
    text = str(address).strip()
    if "<" in text:
        text = parseaddr(text)[1]
    if not text.isascii():
        local, at, domain = encodable(text).rpartition("@")
        with suppress(UnicodeError):
            text = local + at + punycode(domain)
    return text.lower()
