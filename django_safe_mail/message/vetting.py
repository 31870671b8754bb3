"""What a purpose may demand of a message. Each check raises ValueError."""

import re
import zipfile
from email.parser import BytesHeaderParser
from io import BytesIO

from ..conf import Purpose
from .frozen import FrozenMessage
from .part_offsets import as_bytes, read_part

_PDF_TRAILER_WITHIN = 1024  # bytes from the end, as PDF readers allow
_PDF_WHITE_SPACE = b"\0\t\n\f\r "  # scanners pad a file to a whole block with it


def vet(message: FrozenMessage, purpose: Purpose) -> None:
    if purpose.marketing:
        _require_one_click_unsubscribe(message)
    if purpose.check_attachments:
        _require_whole_attachments(message)


def _require_one_click_unsubscribe(message: FrozenMessage) -> None:
    head = BytesHeaderParser().parsebytes(message.raw[: message.raw.find(b"\r\n\r\n")])
    per_recipient = message.fields.extras.get("merge_headers") or {"": {}}
    for own in per_recipient.values():
        headers = {name.lower(): str(value) for name, value in [*head.items(), *own.items()]}
        has_link = re.search(r"<\s*https://", headers.get("list-unsubscribe", ""), re.IGNORECASE)
        post = headers.get("list-unsubscribe-post", "").strip().lower()
        if not has_link or post != "list-unsubscribe=one-click":
            raise ValueError(
                "Marketing mail needs the headers 'List-Unsubscribe: <https://...>' and "
                "'List-Unsubscribe-Post: List-Unsubscribe=One-Click' (RFC 8058). Mail to one "
                'recipient gets them by itself once a URLconf includes "django_safe_mail.urls".'
            )


def _require_whole_attachments(message: FrozenMessage) -> None:
    for item in message.fields.attachments:
        if not item["size"]:
            raise ValueError(f"The attachment {item['name']!r} is empty.")
        if message.fields.sealed:
            continue
        data = as_bytes(read_part(message.raw, item["content"]))
        name, kind = (item["name"] or "").lower(), item["type"].lower()
        is_pdf = data.startswith(b"%PDF-") or name.endswith(".pdf") or kind == "application/pdf"
        is_zip = data.startswith(b"PK\3\4") or name.endswith(".zip") or kind == "application/zip"
        if is_pdf and b"%%EOF" not in data.rstrip(_PDF_WHITE_SPACE)[-_PDF_TRAILER_WITHIN:]:
            raise ValueError(f"The attachment {item['name']!r} is a truncated PDF.")
        if is_zip and not _opens_as_zip(data):
            raise ValueError(f"The attachment {item['name']!r} is a truncated zip file.")


def _opens_as_zip(data: bytes) -> bool:
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            first = min((member.header_offset for member in archive.infolist()), default=0)
    except zipfile.BadZipFile:
        return False
    # Cut short after a zip that it stores, an archive opens as that inner zip.
    return first == 0 or not data.startswith(b"PK\3\4")
