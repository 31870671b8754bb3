"""Unsubscribe links, and the one-click headers of RFC 8058 that carry them."""

import copy
import hashlib
import hmac
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage
from django.urls import NoReverseMatch, get_script_prefix, reverse
from django.utils.crypto import salted_hmac
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode

from ..conf import get_conf
from ..options import read_option
from .addresses import canonical, envelope_address

_TAG_BYTES = 16


def unsubscribe_url(address: str, purpose: str) -> str:
    """The link by which one address leaves one purpose. Raises ValueError."""
    name = read_option("purpose", purpose or "")
    conf = get_conf()
    if not (conf.purpose(name).marketing or conf.purpose(name).use_automatic_blocks):
        raise ValueError(
            f"Unsubscribing would not stop {name!r} mail. Give that purpose "
            "'marketing' or 'use_automatic_blocks'."
        )
    if not (path := _path(_make_token(canonical(envelope_address(address)), name))):
        raise ValueError('An unsubscribe link needs include("django_safe_mail.urls") in a URLconf.')
    site = urlsplit(conf.site_url.rstrip("/"))
    if not site.netloc:  # a guess from ALLOWED_HOSTS could mail a dead link to every subscriber
        raise ValueError(
            'An unsubscribe link (RFC 8058) needs SAFE_MAIL["SITE_URL"], as "https://shop.example".'
        )
    # For a site under a path, `reverse()` adds that path in a request, but not in a worker.
    prefix = site.path if get_script_prefix() == "/" else ""
    return f"{site.scheme}://{site.netloc}{prefix}{path}"


def with_unsubscribe_headers(message: EmailMessage, purpose: str) -> EmailMessage:
    """A copy with our headers, if it is marketing mail to one recipient and has none yet."""
    if not (get_conf().purpose(purpose).marketing and _path("any")):
        return message
    per_recipient = getattr(message, "merge_headers", None)
    own = per_recipient.values() if isinstance(per_recipient, dict) else ()
    given = {str(name).lower() for headers in (message.extra_headers, *own) for name in headers}
    recipients = {envelope_address(address).lower() for address in message.recipients()}
    if given & {"list-unsubscribe", "list-unsubscribe-post"} or len(recipients) != 1:
        return message
    if not (url := unsubscribe_url(recipients.pop(), purpose)).startswith("https://"):
        raise ValueError('Marketing mail needs an https:// SAFE_MAIL["SITE_URL"] (RFC 8058).')
    ours = {"List-Unsubscribe": f"<{url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}
    # The caller may use the same message, or the same dict of headers, for the next recipient.
    linked = copy.copy(message)
    linked.extra_headers = {**message.extra_headers, **ours}
    return linked


def read_token(token: str) -> tuple[str, str] | None:
    """The address and the purpose, if we made this token."""
    try:
        data = urlsafe_base64_decode(token)
    except ValueError:
        return None
    tag, hidden = data[:_TAG_BYTES], data[_TAG_BYTES:]
    for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS):
        plain = _masked(hidden, tag, secret)
        if hmac.compare_digest(tag, _tag(plain, secret)):
            address, _, purpose = plain.decode().partition("\n")
            return address, purpose
    return None


def _make_token(address: str, purpose: str) -> str:
    """Signed and encrypted, since links end up in access logs, and Django can only sign.

    As in SIV mode (RFC 5297), the signature is also the nonce. So a link is the same each time,
    and a message that is queued twice under one `key` does not count as changed.
    """
    plain = f"{address}\n{purpose}".encode()
    tag = _tag(plain, settings.SECRET_KEY)
    return urlsafe_base64_encode(tag + _masked(plain, tag, settings.SECRET_KEY))


def _tag(plain: bytes, secret: str | bytes) -> bytes:
    return _hmac("sign", plain, secret)[:_TAG_BYTES]


def _masked(data: bytes, tag: bytes, secret: str | bytes) -> bytes:
    mask = hashlib.shake_256(_hmac("encrypt", tag, secret)).digest(len(data))
    return bytes(a ^ b for a, b in zip(data, mask, strict=True))


def _hmac(use: str, value: bytes, secret: str | bytes) -> bytes:
    salt = f"django_safe_mail.unsubscribe.{use}"
    return salted_hmac(salt, value, secret, algorithm="sha256").digest()


def _path(token: str) -> str:
    if not (urlconf := getattr(settings, "ROOT_URLCONF", None)):
        return ""
    try:
        return reverse("django_safe_mail:unsubscribe", urlconf, [token])
    except NoReverseMatch:
        return ""
