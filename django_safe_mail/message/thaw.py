"""The caller's message again, for backends that take one."""

import base64
import copy
import email
from collections.abc import Collection
from email.message import Message, MIMEPart
from email.mime.base import MIMEBase
from typing import Any

import django
from django.core.mail import EmailAlternative, EmailAttachment, EmailMessage, EmailMultiAlternatives

from .addresses import envelope_address
from .extras import personalizations, personalized_addresses, thaw_extras
from .freeze import encode_domains
from .frozen import Attachment, FrozenMessage
from .part_offsets import read_part
from .stored_mime import StoredMime

_HEADERS = ("subject", "from_email", "to", "cc", "reply_to", "extra_headers")
_CONTENT = (
    *("body", "alternatives", "attachments"),
    *("content_subtype", "encoding", "mixed_subtype", "alternative_subtype"),
)


def thaw(frozen: FrozenMessage) -> ThawedMessage:
    return (_ThawedAlternatives if frozen.fields.takes_alternatives else ThawedMessage)(frozen)


class ThawedMessage(EmailMessage):
    """`message()` gives the frozen bytes, with whatever the backend has changed since."""

    alternatives: list[Any]
    _unstored: Collection[str] = ()

    def __init__(self, frozen: FrozenMessage) -> None:
        super().__init__()
        fields, raw = frozen.fields, frozen.raw
        for name, value in thaw_extras(fields.extras).items():
            setattr(self, name, value)
        for name, value in fields.mime_options.items():
            if hasattr(self, name):  # mail from Django 5.2 may have a subtype that 6.0 rejects
                setattr(self, name, value)
        for name in ("subject", "from_email", "to", "cc", "bcc", "reply_to", "content_subtype"):
            setattr(self, name, copy.copy(getattr(fields, name)))
        self.extra_headers = dict(fields.headers)
        self.body = read_part(raw, fields.body)  # type: ignore[assignment]
        self.alternatives = [
            EmailAlternative(read_part(raw, item["content"]), item["type"])
            for item in fields.alternatives
        ]
        self.attachments = [_thaw_attachment(raw, item) for item in fields.attachments]
        self._frozen, self._unstored = frozen, fields.unstored
        self._as_thawed = self._read(_HEADERS), self._read(_CONTENT)

    def __getattr__(self, name: str) -> Any:
        if name in self._unstored:
            # An AttributeError would let `getattr(message, "private", False)` drop it unnoticed.
            raise RuntimeError(f"The backend reads the message's {name!r}, which is not stored.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def keep_only(self, envelope: Collection[str]) -> None:
        """Address it to just these, as after a partial send or the caller's own `recipients()`."""
        wanted = {address.lower() for address in envelope}
        named = [*self.recipients(), *personalized_addresses(personalizations(vars(self)))]
        listed = {envelope_address(address).lower() for address in named}
        if listed == wanted:
            return
        self._keep_personalizations(wanted)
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

    def _keep_personalizations(self, wanted: set[str]) -> None:
        if not (items := personalizations(vars(self))):
            return
        kept = []
        for item in items:
            for role in item.keys() & {"to", "cc", "bcc"}:
                item[role] = [
                    person
                    for person in item[role] or ()
                    if envelope_address(person["email"]).lower() in wanted
                ]
            if item.get("to"):
                kept.append(item)
            elif item.get("cc"):
                kept.append(item | {"to": item["cc"], "cc": []})
            else:
                kept += [item | {"to": [person], "bcc": []} for person in item.get("bcc", ())]
        if not kept:  # without any, SendGrid would mail `to`, which a direct send ignores
            raise ValueError("None of its personalizations has a recipient left.")
        self.personalizations = kept

    @property
    def is_altered(self) -> bool:
        return (self._read(_HEADERS), self._read(_CONTENT)) != self._as_thawed

    def message(self, *, policy: Any = None) -> Any:
        mime = StoredMime.parse(self._frozen.raw, policy.linesep if policy else "\n")
        old_headers, old_content = self._as_thawed
        if (content := self._read(_CONTENT)) != old_content:
            if self._frozen.fields.sealed:
                raise ValueError("The backend changed the content of signed or encrypted mail.")
            mime.change_content(_render(old_content), _render(content))
        if (headers := self._read(_HEADERS)) != old_headers:
            mime.change_headers(_render(old_headers), _render(headers))
        return mime

    def _read(self, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: copy.copy(getattr(self, name)) for name in names if hasattr(self, name)}


class _ThawedAlternatives(ThawedMessage, EmailMultiAlternatives):
    pass


def _render(attributes: dict[str, Any]) -> Message:
    """What Django makes of a message that has only these attributes."""
    message = EmailMultiAlternatives()
    for name, value in attributes.items():
        setattr(message, name, value)
    encode_domains(message)
    # Django would make up new ones each time, and they would pass for the backend's change.
    given = {name.lower() for name in message.extra_headers}
    fixed = {"Date": "Thu, 01 Jan 1970 00:00:00 +0000", "Message-ID": "<unchanged@localhost>"}
    missing = {name: value for name, value in fixed.items() if name.lower() not in given}
    message.extra_headers = message.extra_headers | missing
    return message.message()


def _thaw_attachment(raw: bytes, item: Attachment) -> Any:
    content: Any = read_part(raw, item["content"])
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
