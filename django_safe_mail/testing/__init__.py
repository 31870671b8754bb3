"""Test your own mail against real faults. Needs the `testing` extra."""

from typing import TYPE_CHECKING, Any

from .provider import FakeProvider
from .script import Arrival
from .smtp import FlakySmtpServer

if TYPE_CHECKING:
    from .outbox import Outbox

__all__ = ["Arrival", "FakeProvider", "FlakySmtpServer", "Outbox"]


def __getattr__(name: str) -> Any:
    """`Outbox` needs the models, and pytest may load the fixtures before Django is set up."""
    if name != "Outbox":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .outbox import Outbox

    return Outbox
