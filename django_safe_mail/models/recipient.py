from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from django.db import models
from django.db.models.fields.json import KeyTransform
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


_STATUSES = frozenset(Status.values)


def dump_recipients(recipients: Iterable[Recipient]) -> list[dict[str, Any]]:
    return [
        {
            name: value.isoformat() if isinstance(value, datetime) else value
            for name, value in zip(Recipient._fields, recipient, strict=True)
            if value or name == "address"
        }
        for recipient in recipients
    ]


def load_recipients(stored: Any) -> tuple[Recipient, ...]:
    """Empty if they are damaged or from a newer release: one such row must not stop a query."""
    try:
        return tuple(map(_load_recipient, stored))
    except AttributeError, TypeError, ValueError:
        return ()


def _load_recipient(stored: dict[str, Any]) -> Recipient:
    times = {n: datetime.fromisoformat(v) for n, v in stored.items() if n.endswith("_at") and v}
    fields: dict[str, Any] = stored | times
    recipient = Recipient(**fields)
    texts = (recipient.address, recipient.reply, recipient.provider_id)
    if recipient.status not in _STATUSES or not all(isinstance(text, str) for text in texts):
        raise ValueError("Not a recipient.")
    return recipient


class RecipientListField(models.JSONField):
    """On the mail's own row, so that one conditional UPDATE guards both state and envelope."""

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        stored = super().from_db_value(value, expression, connection)
        is_part = isinstance(expression, KeyTransform)  # as in values("recipients__0__status")
        return stored if is_part or value is None else load_recipients(stored)

    def to_python(self, value: Any) -> Any:
        return value if isinstance(value, tuple) else load_recipients(value)

    def get_prep_value(self, value: Any) -> Any:
        is_ours = isinstance(value, tuple | list) and all(isinstance(r, Recipient) for r in value)
        return dump_recipients(value) if is_ours else value

    def value_to_string(self, obj: models.Model) -> Any:
        return self.get_prep_value(self.value_from_object(obj))


class RecipientsField(JsonTextField):
    """The recipients as JSON text. Only migration 0001 has such a column."""

    def to_python(self, value: Any) -> Any:
        return load_recipients(super().to_python(value)) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> str:
        return super().get_prep_value(dump_recipients(value))
