"""Test your own mail against real faults. Needs the `testing` extra."""

from .provider import FakeProvider
from .script import Arrival
from .smtp import FlakySmtpServer

# It needs the models, and pytest may load the fixtures before Django is set up.
lazy from .outbox import Outbox

__all__ = ["Arrival", "FakeProvider", "FlakySmtpServer", "Outbox"]
