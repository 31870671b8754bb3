import json
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.db import models
from django.utils.translation import gettext_lazy as _

from .fields import JsonTextField


class Status(models.TextChoices):
    WAITING = "waiting", _("Not sent yet")
    ACCEPTED = "accepted", _("Accepted by the server")
    UNKNOWN = "unknown", _("May have been sent")
    REFUSED = "refused", _("Refused")
    UNSENT = "unsent", _("Not sent")


class Recipient(NamedTuple):
    address: str
    status: str = Status.WAITING
    reply: str = ""
    """The server's words, where it refused, deferred or bounced."""
    provider_id: str = ""
    delivered_at: datetime | None = None
    bounced_at: datetime | None = None
    complained_at: datetime | None = None
    erasing: bool = False
    """The address is to be erased once the mail is settled, and gets no resend meanwhile."""
    marked_sent: bool = False
    """Accepted on a person's word, and not on a server's."""

    @property
    def bounced(self) -> bool:
        """A soft bounce can be followed by a delivery."""
        if self.bounced_at and self.delivered_at:
            return self.bounced_at >= self.delivered_at
        return self.bounced_at is not None

    @property
    def failed(self) -> bool:
        return self.status in (Status.REFUSED, Status.UNSENT) or self.bounced


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=datetime.isoformat)


def dump_recipients(recipients: Iterable[Recipient]) -> str:
    names = Recipient._fields
    return _ENCODER.encode([{n: v for n, v in zip(names, r, strict=True) if v} for r in recipients])


def _load_recipient(stored: dict[str, Any]) -> Recipient:
    for name, value in stored.items():
        if name.endswith("_at"):
            stored[name] = datetime.fromisoformat(value)
    return Recipient(**stored)


class RecipientsField(JsonTextField):
    """On the attempt's own row, so that one conditional UPDATE guards both state and envelope."""

    def to_python(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return tuple(map(_load_recipient, json.loads(value)))

    def get_prep_value(self, value: Any) -> str:
        return dump_recipients(value)
