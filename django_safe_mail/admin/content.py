"""A mail's content. It holds reset links, so it has its own permission and each read is noted."""

import json
from io import BytesIO
from typing import Any
from uuid import UUID

from django.core.exceptions import PermissionDenied
from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.utils.encoding import force_bytes
from django.utils.translation import gettext as _

from ..lifecycle import store
from ..message.credentials import carries_credential
from ..message.frozen import FrozenMessage
from ..message.part_offsets import read_part
from ..message.thaw import ThawedMessage
from ..models import EmailAttempt, EventKind
from ..storage import contents
from ..text import one_line
from .page import READ, VIEW, Page, find_or_404
from .preview import preview
from .privacy import is_sensitive, label


class _ContentView(Page):
    permissions = (VIEW, READ)

    def open(self, attempt_id: UUID) -> tuple[EmailAttempt, FrozenMessage]:
        attempt = find_or_404(attempt_id)
        if is_sensitive(attempt):
            raise PermissionDenied
        if (message := contents.message_of(attempt)) is None:
            raise Http404(_("Its content has been erased, or has not been built."))
        # Mail that an older release stored may hold a reset link without being marked sensitive.
        if carries_credential(ThawedMessage(message), message.fields.extras):
            raise PermissionDenied
        return attempt, message

    def note(self, attempt: EmailAttempt, **what: Any) -> None:
        reader = one_line(self.request.user.get_username(), 255)
        store.note(attempt, EventKind.READ, reader, **what)


class ContentPage(_ContentView):
    def get(self, request: HttpRequest, attempt_id: UUID) -> HttpResponse:
        attempt, message = self.open(attempt_id)
        response = self.render(
            "content",
            _("Content"),
            subtitle=label(attempt),
            parent=attempt,
            preview=preview(message.raw),
            attachments=_downloadable(attempt, message),
            extras=_as_json(message.fields.extras),
        )
        # The preview inherits this, which keeps a click in it from leading anywhere.
        response["Content-Security-Policy"] = "frame-src 'none'; object-src 'none'; base-uri 'none'"
        self.note(attempt, opened="preview")
        return response


class MessageFile(_ContentView):
    def get(self, request: HttpRequest, attempt_id: UUID) -> FileResponse:
        attempt, message = self.open(attempt_id)
        self.note(attempt, opened="eml")
        return _download(message.raw, f"{attempt_id}.eml")


class AttachmentFile(_ContentView):
    def get(self, request: HttpRequest, attempt_id: UUID, number: int) -> FileResponse:
        attempt, message = self.open(attempt_id)
        if number >= len(_downloadable(attempt, message)):
            raise Http404
        content = read_part(message.raw, message.fields.attachments[number]["content"])
        name = attempt.attachments[number]["name"] or f"attachment-{number + 1}"
        self.note(attempt, attachment=number)
        return _download(force_bytes(content, errors="surrogatepass"), name)


def _downloadable(attempt: EmailAttempt, message: FrozenMessage) -> list[dict[str, Any]]:
    """The attachments of signed or encrypted mail come only inside its .eml."""
    return [] if message.fields.sealed else attempt.attachments


def _as_json(extras: dict[str, Any]) -> str:
    text = json.dumps(extras, indent=2, ensure_ascii=False) if extras else ""
    return text.encode(errors="replace").decode()  # a lone surrogate would break the response


def _download(content: bytes, name: str) -> FileResponse:
    return FileResponse(
        BytesIO(content),
        as_attachment=True,
        filename=name,
        content_type="application/octet-stream",
        headers={"X-Content-Type-Options": "nosniff"},
    )
