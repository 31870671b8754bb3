import copy
import hashlib
import json
import re
from collections.abc import Iterable
from datetime import datetime
from email.errors import MessageError
from email.message import Message
from email.utils import format_datetime
from typing import Any
from uuid import UUID

from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.utils.functional import Promise

from ..exceptions import MessageTooLarge
from ..tracing import current_trace
from .addresses import encodable, envelope_address
from .extras import freeze_extras, personalizations, personalized_addresses
from .frozen import Attachment, Fields, FrozenMessage
from .part_offsets import PartFinder, as_bytes, read_part
from .render import flatten, render

MAX_RECIPIENTS = 10_000
_MIME_OPTIONS = {"encoding": None, "mixed_subtype": "mixed", "alternative_subtype": "alternative"}
_HEADER_NAME = re.compile(r"[!-9;-~]+")
_HOST_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*")


def freeze(
    original: EmailMessage,
    attempt_id: UUID,
    max_size: int,
    send_at: datetime | None = None,
    transport: str | None = None,
) -> FrozenMessage:
    """Render a message once and for all. Raises ValueError for one that cannot be sent."""
    for name in ("to", "cc", "bcc", "reply_to"):
        if isinstance(getattr(original, name), str):
            raise ValueError(f"The message's {name!r} must be a list of addresses, not a string.")
    sender = envelope_address(original.from_email) if original.from_email else ""
    extras, unstored = freeze_extras(original, transport)
    recipients = envelope(
        [*original.recipients(), *personalized_addresses(personalizations(extras))]
    )
    if not recipients:
        raise ValueError("The message has no recipients.")
    _check_size(_least_size(original), max_size)
    _check_names(original)
    message = _working_copy(original)
    _add_headers(message, attempt_id, sender, send_at)
    try:
        rendered = render(message)
    except MessageError as error:
        raise ValueError(f"The message has a bad header: {error}") from error
    _check_size(len(rendered.raw), max_size)

    # The plain text of an encrypted message is not ours to keep.
    parts = PartFinder(rendered.raw, rendered.boundary_prefix, may_copy=not rendered.encrypted)
    fields = Fields(
        sender=sender,
        recipients=recipients,
        message_id=rendered.message_id,
        sealed=rendered.sealed,
        trace=current_trace(),
        subject=_text(message.subject),
        from_email=_text(original.from_email),
        to=[str(address) for address in original.to],
        cc=[str(address) for address in original.cc],
        bcc=[str(address) for address in original.bcc],
        reply_to=[str(address) for address in original.reply_to],
        headers={str(name): _text(value) for name, value in original.extra_headers.items()},
        content_subtype=message.content_subtype,
        body=parts.find(_content(message.body)),
        alternatives=[
            {"type": mimetype, "content": parts.find(_content(content))}
            for content, mimetype in getattr(message, "alternatives", ())
        ],
        attachments=[_freeze_attachment(item, parts) for item in message.attachments],
        extras=extras,
        unstored=unstored,
        takes_alternatives=isinstance(original, EmailMultiAlternatives),
        mime_options={
            name: str(value)
            for name, default in _MIME_OPTIONS.items()
            if (value := getattr(original, name, None)) and value != default
        },
    )
    return FrozenMessage(rendered.raw, fields)


def content_digest(message: FrozenMessage) -> str:
    """The same for two freezes of one message, though their dates and boundaries differ."""
    fields = message.fields
    bodies = [fields.body, *(item["content"] for item in fields.alternatives)]
    essence = [
        [fields.subject, fields.sender, fields.reply_to, fields.extras],
        {k: v for k, v in fields.headers.items() if k.lower() not in ("date", "message-id")},
        [repr(read_part(message.raw, body)) for body in bodies],
        [(item["name"], item["sha256"]) for item in fields.attachments],
    ]
    return hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()


def envelope(addresses: Iterable[object]) -> list[str]:
    unique: dict[str, str] = {}
    for address in map(envelope_address, addresses):
        unique.setdefault(address.lower(), address)
    if len(unique) > MAX_RECIPIENTS:
        raise ValueError(f"The message has {len(unique)} recipients, over {MAX_RECIPIENTS}.")
    return list(unique.values())


def _least_size(message: EmailMessage) -> int:
    contents = [message.body, *(item[0] for item in getattr(message, "alternatives", ()))]
    size = sum(len(content) for content in contents if isinstance(content, str | bytes))
    for item in message.attachments:
        if not isinstance(item, Message) and isinstance(content := item[1], str | bytes):
            is_base64 = not str(item[2]).startswith(("text/", "message/"))
            size += len(content) * 4 // 3 if is_base64 else len(content)
    return size


def _check_size(size: int, max_size: int) -> None:
    if size > max_size:
        raise MessageTooLarge(
            f"The encoded message takes at least {size} bytes, "
            f'and SAFE_MAIL["MAX_SIZE"] is {max_size}.'
        )


def _check_names(message: EmailMessage) -> None:
    """Django 5.2 looks for line breaks in header values, but not in these."""
    for name in message.extra_headers:
        if not _HEADER_NAME.fullmatch(str(name)):
            raise ValueError(f"{name!r} is not a valid header name.")
    for item in message.attachments:
        if not isinstance(item, Message) and re.search(r"[\r\n]", f"{item[0]}{item[2]}"):
            raise ValueError(f"The name or type of the attachment {item[0]!r} has a line break.")


def _working_copy(original: EmailMessage) -> EmailMessage:
    message = copy.copy(original)
    for name, value in vars(original).items():
        if type(value) is list:
            setattr(message, name, value.copy())  # an override of `message()` may append to it
    encode_domains(message)
    message.body = _unlazy(message.body) or ""
    message.attachments = [_own_attachment(item) for item in message.attachments]
    message.extra_headers = {
        name: str(value) if isinstance(value, int | float) else value
        for name, value in original.extra_headers.items()
    }
    return message


def encode_domains(message: EmailMessage) -> None:
    message.from_email = encodable(message.from_email)
    for name in ("to", "cc", "reply_to"):
        setattr(message, name, [encodable(address) for address in getattr(message, name)])


def _add_headers(
    message: EmailMessage, attempt_id: UUID, sender: str, send_at: datetime | None
) -> None:
    given = {name.lower() for name in message.extra_headers}
    if send_at and "date" not in given:
        message.extra_headers["Date"] = format_datetime(send_at)  # mail programs sort by it
    if "message-id" not in given:
        # Django would look up this host's name, inside the caller's transaction.
        domain = sender.partition("@")[2]
        host = domain if _HOST_NAME.fullmatch(domain) else "localhost"
        message.extra_headers["Message-ID"] = f"<{attempt_id.hex}@{host}>"


def _own_attachment(item: Any) -> Any:
    if isinstance(item, Message):
        return copy.deepcopy(item)  # writing a multipart gives it a boundary
    name, content, mimetype = item
    if isinstance(content, EmailMessage):
        content = content.message()
    elif isinstance(content, Message):
        content = copy.deepcopy(content)
    return _unlazy(name), _unlazy(content), mimetype


def _freeze_attachment(item: Any, parts: PartFinder) -> Attachment:
    if not isinstance(item, Message):
        return _describe(_text(item[0]), item[2], _content(item[1]), parts)
    name, mimetype = item.get_filename(), item.get_content_type()
    if item.is_multipart():
        return {**_describe(name, mimetype, _content(item), parts), "head": None}
    described = _describe(name, mimetype, _content(item.get_payload(decode=True) or b""), parts)
    return {**described, "head": [[header, str(value)] for header, value in item.items()]}


def _describe(
    name: str | None, mimetype: str, content: str | bytes, parts: PartFinder
) -> Attachment:
    data = as_bytes(content)
    sha256 = hashlib.sha256(data).hexdigest()
    return Attachment(
        name=name, type=mimetype, size=len(data), sha256=sha256, content=parts.find(content)
    )


def _content(value: Any) -> str | bytes:
    if isinstance(value, Message):
        return flatten(value, value.policy)
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else str(value)


def _unlazy(value: Any) -> Any:
    return str(value) if isinstance(value, Promise) else value


def _text(value: object) -> str | None:
    return None if value is None else str(value)
