"""Test your own mail against real faults. Needs `django-safe-mail[testing]`."""

from .outbox import Outbox
from .provider import FakeProvider
from .script import Arrival
from .smtp import FlakySmtpServer

__all__ = ["Arrival", "FakeProvider", "FlakySmtpServer", "Outbox"]
