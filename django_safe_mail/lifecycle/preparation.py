"""From a Django message to what is stored of it. `send()` and builders both come through here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.core.mail import EmailMessage

from ..conf import DEFAULT_TRANSPORT, get_conf
from ..message.credentials import carries_credential
from ..message.freeze import freeze
from ..message.frozen import FrozenMessage
from ..message.unsubscribe import with_unsubscribe_headers
from ..message.vetting import vet
from ..models import EmailAttempt
from ..storage import clock
from . import creation


class Prepared(NamedTuple):
    message: FrozenMessage
    columns: dict[str, Any]
    """To be set on the mail's row."""


def claiming_purpose(message: EmailMessage) -> str:
    """The first purpose whose `match` takes this message, or nothing."""
    purposes = get_conf().purposes.items()
    return next(
        (name for name, purpose in purposes if purpose.match and purpose.match(message)), ""
    )


def prepare(message: EmailMessage, row: Mapping[str, Any]) -> Prepared:
    """`row` has the mail's columns so far. Raises ValueError if the message cannot be sent."""
    conf = get_conf()
    send_at = row["due_at"] if row["due_at"] > row["created_at"] else None
    message = with_unsubscribe_headers(message, row["purpose"])
    frozen = freeze(message, row["id"], conf.max_size, send_at, row["transport"])
    vet(frozen, conf.purpose(row["purpose"]))
    sensitive = row["sensitive"] or carries_credential(message, frozen.fields.extras)
    columns = creation.message_fields(frozen, sensitive=sensitive)
    return Prepared(frozen, columns | {"sensitive": sensitive})


def prepare_built(attempt: EmailAttempt, message: EmailMessage) -> Prepared:
    """For a builder's message, which no purpose could claim until now."""
    claimed = {} if attempt.purpose else _claim(attempt, claiming_purpose(message))
    frozen, columns = prepare(message, vars(attempt) | claimed | {"due_at": attempt.created_at})
    return Prepared(frozen, claimed | columns)


def _claim(attempt: EmailAttempt, name: str) -> dict[str, Any]:
    """The purpose fills in what `send_later()` left at its default."""
    if not name:
        return {}
    purpose = get_conf().purpose(name)
    columns = {
        "purpose": name,
        "priority": attempt.priority or purpose.priority,
        "marketing": purpose.marketing,
        "sensitive": attempt.sensitive or purpose.sensitive,
    }
    if purpose.transport and attempt.transport == DEFAULT_TRANSPORT:
        columns["transport"] = purpose.transport
    if purpose.expires_after:
        columns["expires_at"] = min(attempt.expires_at, clock.now() + purpose.expires_after)
    return columns
