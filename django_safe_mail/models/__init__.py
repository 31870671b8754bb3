from .attempt import EmailAttempt, State
from .block import BlockCause, BlockedAddress
from .content import Content
from .event import Event, EventKind
from .key import UsedKey
from .recipient import Recipient, Status
from .search import SearchTerm
from .transport import OutboxDatabase, TransportState

__all__ = [
    "BlockCause",
    "BlockedAddress",
    "Content",
    "EmailAttempt",
    "Event",
    "EventKind",
    "OutboxDatabase",
    "Recipient",
    "SearchTerm",
    "State",
    "Status",
    "TransportState",
    "UsedKey",
]
