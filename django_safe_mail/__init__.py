"""A transactional outbox for Django email that never sends twice."""

# Lazy, since Django imports this package before models can load.
lazy from .actions import cancel, resend
lazy from .blocklist import block_address, unblock_address
lazy from .exceptions import DecisionRefused, DeliveryRefused, DeliveryUncertain
lazy from .lifecycle.erasure import erase_address
lazy from .message.unsubscribe import unsubscribe_url
lazy from .options import mail_options
lazy from .recovery.status import get_status
lazy from .submission import send_later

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
