"""Recognises mail that would let whoever reads it into an account. Such mail is sensitive.

A custom generator can make a code that looks like any number, so we ask who is sending. A task
or a builder can send a link far from the view that made it, so we also ask what the text holds.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from types import FrameType
from typing import Any
from urllib.parse import unquote

from django.apps import apps
from django.conf import settings
from django.core import signing
from django.core.mail import EmailMessage

_FORM = ("django.contrib.auth.forms", "PasswordResetForm")
_ADAPTER = ("allauth.account.adapter", "DefaultAccountAdapter")
_SENDING_METHODS = {
    "save": [_FORM],
    "send_mail": [_FORM, _ADAPTER],
    "send_confirmation_mail": [_ADAPTER],
    "send_password_reset_mail": [_ADAPTER],
}

# Each pattern begins with a fixed character, which makes the search many times faster.
_RESET_TOKEN = re.compile(r"-[0-9a-f]{20}(?<=([0-9a-z]{6}).{21})")
_ALLAUTH_CODE = re.compile(r"-{0}{{4}}\b(?<=\b{0}{{4}}.{{5}})".format("[B-DF-HJ-NP-TV-XZ]"))
_SIGNATURE = re.compile(r":[0-9A-Za-z]{6}:[\w-]{43}", re.ASCII)
_LONGEST_SIGNED_ID = 64
_TOKEN_EPOCH = datetime(2001, 1, 1, tzinfo=UTC)
_TIME_ZONE_SLACK = 86400  # Django counts in local time


def is_sent_by_login_flow() -> bool:
    """Whether Django's reset form or allauth's adapter, or a subclass, is among our callers."""
    found = False
    frame: FrameType | None = sys._getframe()
    while frame:
        if (method := frame.f_code.co_name) in _SENDING_METHODS:
            found = found or any(_runs_on(frame, *owner) for owner in _SENDING_METHODS[method])
        elif method == "send_notification_mail" and _runs_on(frame, *_ADAPTER):
            found = False  # "your password was changed" and the like hold no secret
        frame = frame.f_back
    return found


def carries_credential(message: EmailMessage, extras: dict[str, Any]) -> bool:
    """`extras` count because a provider's template gets its link as merge data."""
    return holds_credential("\n".join(_texts(message, extras)))


def holds_credential(text: str) -> bool:
    if any(map(_is_live, _RESET_TOKEN.findall(text))):
        return True
    return apps.is_installed("allauth.account") and bool(
        _ALLAUTH_CODE.search(text) or _holds_confirmation_key(text)
    )


def _runs_on(frame: FrameType, module: str, class_name: str) -> bool:
    owner = getattr(sys.modules.get(module), class_name, ())  # one never imported has no instances
    return isinstance(frame.f_locals.get("self"), owner)


def _texts(message: EmailMessage, extras: dict[str, Any]) -> Iterator[str]:
    alternatives: Iterable[Any] = getattr(message, "alternatives", ())
    for content in (message.subject, message.body, *(item[0] for item in alternatives)):
        yield content.decode("latin-1") if isinstance(content, bytes) else str(content)
    if extras:
        yield json.dumps(extras)


def _is_live(timestamp: str) -> bool:
    """A token begins with its time, in seconds since 2001. "report-<md5>" does not."""
    age = (datetime.now(UTC) - _TOKEN_EPOCH).total_seconds() - int(timestamp, 36)
    return bool(-_TIME_ZONE_SLACK < age < settings.PASSWORD_RESET_TIMEOUT + _TIME_ZONE_SLACK)


def _holds_confirmation_key(text: str) -> bool:
    """Unsubscribe links are signed values too, so only allauth's own salt counts."""
    text = text.replace("%3A", ":")
    for match in _SIGNATURE.finditer(text):
        before = text[max(0, match.start() - _LONGEST_SIGNED_ID) : match.start()]
        value = re.split(r"[^\w.-]", unquote(before))[-1]
        try:
            signing.loads(value + match[0], salt=getattr(settings, "ACCOUNT_SALT", "account"))
        except signing.BadSignature:
            continue
        return True
    return False
