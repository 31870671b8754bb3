import base64
import copy
import email
import email.policy
from collections.abc import Collection
from email.charset import Charset
from email.message import EmailMessage as Mime
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any

import django
from django.core.mail import EmailAlternative, EmailAttachment, EmailMultiAlternatives

from .addresses import envelope_address
from .extras import thaw_extras
from .frozen import FrozenMessage
from .part_offsets import read_piece

_AS_STORED = email.policy.SMTP.clone(refold_source="none")
_VISIBLE = ("subject", "body", "from_email", "to", "cc", "reply_to", "extra_headers")


class ThawedMessage(EmailMultiAlternatives):
    """The caller's message again, for backends that take one.

    `message()` gives the frozen bytes unless the backend changed something that shows in them.
    """

    def __init__(self, frozen: FrozenMessage) -> None:
        super().__init__()
        fields, raw = frozen.fields, frozen.raw
        vars(self).update(thaw_extras(fields.extras))
        for name in ("subject", "from_email", "to", "cc", "bcc", "reply_to", "content_subtype"):
            setattr(self, name, copy.copy(getattr(fields, name)))
        self.extra_headers = dict(fields.headers)
        self.body = read_piece(raw, fields.body)  # type: ignore[assignment]
        self.alternatives = [
            EmailAlternative(read_piece(raw, item["content"]), item["type"])
            for item in fields.alternatives
        ]
        self.attachments = [_thaw_attachment(raw, item) for item in fields.attachments]
        self._frozen = frozen
        self._as_thawed = self._visible()

    def keep_only(self, envelope: Collection[str]) -> None:
        """Address it to just these, as after a partial send or the caller's own `recipients()`."""
        wanted = {address.lower() for address in envelope}
        listed = {envelope_address(address).lower() for address in self.recipients()}
        if listed == wanted:
            return
        had_to = bool(self.to)
        for name in ("to", "cc", "bcc"):
            given = filter(None, getattr(self, name))
            setattr(self, name, [a for a in given if envelope_address(a).lower() in wanted])
        self.bcc += [address for address in envelope if address.lower() not in listed]
        # Most APIs want a To. Blind copies can stand in only if there is nobody to see them.
        if had_to and not self.to and self.cc:
            self.to, self.cc = self.cc, []
        elif had_to and not self.to and len(self.bcc) == 1:
            self.to, self.bcc = self.bcc, []

    @property
    def is_altered(self) -> bool:
        return self._visible() != self._as_thawed

    def message(self, **kwargs: Any) -> Any:
        if not self.is_altered:
            return email.message_from_bytes(self._frozen.raw, _StoredMime, policy=_AS_STORED)
        rebuilt = copy.copy(self)
        if not any(name.lower() == "message-id" for name in self.extra_headers):
            message_id = self._frozen.fields.message_id
            rebuilt.extra_headers = self.extra_headers | {"Message-ID": message_id}
        return EmailMultiAlternatives.message(rebuilt, **kwargs)

    def _visible(self) -> list[Any]:
        names = (*_VISIBLE, "alternatives", "attachments")
        return [copy.copy(getattr(self, name)) for name in names]


class _StoredMime(Mime):
    """Takes `linesep`, as the messages of Django 5.2 do."""

    def as_bytes(self, unixfrom: bool = False, policy: Any = None, linesep: str = "\r\n") -> bytes:
        return super().as_bytes(unixfrom, policy or self.policy.clone(linesep=linesep))

    def get_charset(self) -> Any:
        """The console and file backends decode the bytes with it."""
        return Charset(name) if (name := self.get_content_charset()) else None


def _thaw_attachment(raw: bytes, item: dict[str, Any]) -> Any:
    content: Any = read_piece(raw, item["content"])
    if "head" not in item:
        return EmailAttachment(item["name"], content, item["type"])
    if item["head"] is None:
        return email.message_from_bytes(content, _new_part, policy=_new_part().policy)
    part = _new_part()
    for name, value in item["head"]:
        if name.lower() != "content-transfer-encoding":
            part[name] = "".join(value.splitlines())
    part["Content-Transfer-Encoding"] = "base64"
    part.set_payload(base64.encodebytes(content).decode())
    return part


def _new_part(**kwargs: Any) -> Message:
    """An empty part of the class that this version of Django attaches."""
    if django.VERSION >= (6, 0):
        return MIMEPart()
    part = MIMEBase("application", "octet-stream")
    del part["Content-Type"], part["MIME-Version"]
    return part
