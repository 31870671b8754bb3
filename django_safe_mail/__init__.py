"""A transactional outbox for Django email that never sends twice."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .actions import cancel, resend
    from .blocklist import block_address, unblock_address
    from .exceptions import DecisionRefused, DeliveryRefused, DeliveryUncertain
    from .lifecycle.erasure import erase_address
    from .message.unsubscribe import unsubscribe_url
    from .options import mail_options
    from .recovery.status import get_status
    from .submission import send_later

__all__ = [
    "DecisionRefused",
    "DeliveryRefused",
    "DeliveryUncertain",
    "block_address",
    "cancel",
    "erase_address",
    "get_status",
    "mail_options",
    "resend",
    "send_later",
    "unblock_address",
    "unsubscribe_url",
]

# Django imports this package before models can load, so each name is imported on first use.
# Not with `lazy import`: freezegun reads all that dir() lists, even before Django is set up.
_MODULES = {
    "DecisionRefused": "exceptions",
    "DeliveryRefused": "exceptions",
    "DeliveryUncertain": "exceptions",
    "block_address": "blocklist",
    "cancel": "actions",
    "erase_address": "lifecycle.erasure",
    "get_status": "recovery.status",
    "mail_options": "options",
    "resend": "actions",
    "send_later": "submission",
    "unblock_address": "blocklist",
    "unsubscribe_url": "message.unsubscribe",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
