"""pytest fixtures. Add `pytest_plugins = ["django_safe_mail.testing.fixtures"]` to conftest.py."""

from collections.abc import Iterator

import pytest

from .. import testing


@pytest.fixture
def outbox(db: None) -> Iterator[testing.Outbox]:
    """The outbox in front of an API that takes replays and look-ups."""
    with testing.Outbox() as running:
        yield running


@pytest.fixture
def smtp_outbox(db: None) -> Iterator[testing.Outbox]:
    """The outbox in front of an SMTP server."""
    with testing.Outbox(testing.FlakySmtpServer()) as running:
        yield running
