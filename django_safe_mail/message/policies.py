"""Python's email policies, without the work that they repeat. The bytes come out the same."""

import email.policy
from email.headerregistry import BaseHeader, HeaderRegistry, UnstructuredHeader
from functools import lru_cache
from typing import Any

import django

from .addresses import PLAIN_ADDRESS


def _is_plain(value: object) -> bool:
    return isinstance(value, str) and value.isascii() and value.isprintable() and "=?" not in value


def short_header(name: str, value: Any) -> bytes | None:
    if _is_plain(value) and 0 < len(value) <= 76 - len(name) and value == value.strip():
        return f"{name}: {value}\r\n".encode()
    return None


class LegacyPolicy(email.policy.Compat32):
    def fold_binary(self, name: str, value: Any) -> bytes:
        return short_header(name, value) or super().fold_binary(name, value)


class ModernPolicy(email.policy.EmailPolicy):
    def fold_binary(self, name: str, value: Any) -> bytes:
        # The text of a parsed address header is not what Python writes: it drops the quotes of
        # "pat..roe"@example.jp, and all that follows a semicolon.
        is_structured = isinstance(value, BaseHeader) and not isinstance(value, UnstructuredHeader)
        if not is_structured and (short := short_header(name, value)):
            return short
        if is_structured:
            return self._fold_once(name, value, id(value))
        return self._fold_slowly(name, value)

    def _fold_slowly(self, name: str, value: Any, identity: int = 0) -> bytes:
        # Python would fold a long URL or message id into encoded words, which breaks it.
        has_long_word = _is_plain(value) and any(len(word) > 70 for word in value.split())
        if has_long_word and not name.lower().startswith(("subject", "content-")):
            return _LONG_LINES.fold_binary(name, value)
        return super().fold_binary(name, value)

    # By identity, since two headers with equal text may have been written differently.
    _fold_once = lru_cache(maxsize=256)(_fold_slowly)


class _HeaderFactory(HeaderRegistry):
    """Python's makes a class for each header, and parses the same values for each message."""

    __getitem__ = lru_cache(maxsize=256)(HeaderRegistry.__getitem__)
    _parse_once = lru_cache(maxsize=256)(HeaderRegistry.__call__)

    def __call__(self, name: str, value: Any) -> Any:
        if type(value) is not str or len(value) > 200:
            return super().__call__(name, value)
        bare = {"To": value, "Message-ID": value[1:-1]}.get(name, "")
        if PLAIN_ADDRESS.fullmatch(bare) and short_header(name, value):
            return value
        return self._parse_once(name, value)


_LONG_LINES = email.policy.SMTP.clone(max_line_length=998)

WRITING_POLICY = (ModernPolicy if django.VERSION >= (6, 0) else LegacyPolicy)(linesep="\r\n")

QUICK_SMTP = email.policy.SMTP.clone(header_factory=_HeaderFactory())
"""For Django's own `message()` only, since it leaves some headers as plain strings."""
