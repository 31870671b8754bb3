"""The frozen bytes as the MIME object that backends expect from `message()`.

A backend may change the message first. Rendering it anew would lose what the caller's own
`message()` did. So Django renders it with and without the change, and we apply the difference.
"""

import copy
import email
import email.policy
from email.charset import Charset
from email.message import EmailMessage, Message
from typing import Any, Self, cast

import django

from .render import flatten

_AS_STORED = email.policy.SMTP.clone(refold_source="none")


class StoredMime(EmailMessage):
    _raw = b""
    _as_parsed: list[Any] | None = None

    @classmethod
    def parse(cls, raw: bytes, linesep: str = "\n") -> Self:
        policy = _AS_STORED.clone(linesep=linesep)
        lines = raw.replace(b"\r\n", linesep.encode())
        mime = cast("Self", email.message_from_bytes(lines, cls, policy=policy))
        mime._raw, mime._as_parsed = raw, mime._snapshot()
        return mime

    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str = "") -> bytes:
        """Takes `linesep`, as in Django 5.2. A policy never refolds what may have been signed."""
        linesep = linesep or (policy or self.policy).linesep
        if unixfrom or self._snapshot() != self._as_parsed:
            return super().as_bytes(unixfrom, _AS_STORED.clone(linesep=linesep))
        # Python does not write back every byte as it read it.
        head = b"".join(_AS_STORED.fold_binary(name, value) for name, value in self.raw_items())
        body = self._raw.partition(b"\r\n\r\n")[2]
        return (head + b"\r\n" + body).replace(b"\r\n", linesep.encode())

    def as_string(self, *args: Any, linesep: str = "", **kwargs: Any) -> str:
        if django.VERSION >= (6, 0):
            return super().as_string(*args, **kwargs)
        charset = self.get_content_charset() or "utf-8"
        return self.as_bytes(linesep=linesep).decode(charset, "surrogateescape")

    def get_charset(self) -> Any:
        """The console and file backends decode the bytes with it."""
        return Charset(name) if (name := self.get_content_charset()) else None

    def change_headers(self, before: Message, after: Message) -> None:
        old, new = _reparsed(before), _reparsed(after)
        for name in dict.fromkeys(name.lower() for name in [*old.keys(), *new.keys()]):
            # Parsed values, so that mere quoting or encoding does not count as a change.
            if old.get_all(name) != new.get_all(name):
                del self[name]
                for spelling, value in new.raw_items():
                    if spelling.lower() == name:
                        self.set_raw(spelling, value)

    def change_content(self, before: Message, after: Message) -> None:
        old, new = _reparsed(before), _reparsed(after)
        if _outline(self) == _outline(old):
            _replace_content(self, new)
            return
        # The caller's own `message()` arranged the parts, so each changed one is looked up.
        ours, old_leaves, new_leaves = _leaves(self), _leaves(old), _leaves(new)
        places = {_content(part): part for part in ours}
        pairs = zip(old_leaves, new_leaves, strict=False)
        changes = [(_content(a), b) for a, b in pairs if _content(a) != _content(b)]
        if len(old_leaves) != len(new_leaves) or any(was not in places for was, _ in changes):
            raise ValueError("The backend and the message's own message() change the same parts.")
        for was, part in changes:
            _replace_content(places[was], part)

    def _snapshot(self) -> list[Any]:
        """All that decides the bytes below the top headers."""
        top, *parts = self.walk()
        below = [{name: copy.copy(value) for name, value in vars(p).items()} for p in parts]
        return [top.get_boundary(), copy.copy(top.get_payload()), below]


def _reparsed(mime: Message) -> StoredMime:
    return StoredMime.parse(flatten(mime, mime.policy))


def _content(part: Message) -> tuple[str, str | None, bytes]:
    payload: Any = part.get_payload(decode=True) or b""
    return part.get_content_type(), part.get_filename(), payload.replace(b"\r\n", b"\n")


def _outline(mime: Message) -> list[object]:
    return [_content(part) for part in mime.walk()]


def _leaves(mime: Message) -> list[Message]:
    return [part for part in mime.walk() if not part.is_multipart()]


def _replace_content(part: Message, source: Message) -> None:
    for name in ("Content-Type", "Content-Transfer-Encoding"):
        del part[name]
    for name, value in source.raw_items():
        if name.lower().startswith("content-"):
            del part[name]
            part.set_raw(name, value)
    if source.is_multipart():
        part.set_payload(source.get_payload())
    elif source["Content-Transfer-Encoding"] == "8bit":
        part.set_payload(source.get_payload(decode=True))
    else:
        part.set_payload(source.get_payload())
