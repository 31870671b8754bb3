import os
import ssl
import threading
from contextlib import ExitStack

import pytest
import trustme
from django.conf import settings
from django.test import override_settings
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from django_safe_mail.runners import wake
from django_safe_mail.testing import FakeProvider, FlakySmtpServer, Outbox
from django_safe_mail.testing.outbox import outbox_as_backend

from .support.project import Project

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture
def enter():
    """Enters a context until the test ends. One stack, so that overrides end in order."""
    with ExitStack() as stack:
        yield stack.enter_context
    wake._quiet_until.clear()
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):  # a wake-up that would ring in another test
            thread.cancel()


@pytest.fixture
def override(enter):
    return lambda **values: enter(override_settings(**values))


@pytest.fixture
def configure(override):
    return lambda **entries: override(SAFE_MAIL=getattr(settings, "SAFE_MAIL", {}) | entries)


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    """For 127.0.0.1, from an authority that this process and its children trust."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(path := tmp_path / "authority.pem")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, str(path))
    return authority.issue_cert("127.0.0.1")


@pytest.fixture
def server_context(certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)
    return context


@pytest.fixture
def outbox_to(db, enter):
    return lambda server, **transport: enter(Outbox(server, **transport))


@pytest.fixture
def api(outbox_to):
    return outbox_to(FakeProvider(), TIMEOUT=20)


@pytest.fixture
def smtp(outbox_to):
    return outbox_to(FlakySmtpServer(), TIMEOUT=20)


@pytest.fixture
def project(transactional_db, enter, tmp_path):
    return enter(Project(FlakySmtpServer(), tmp_path))


@pytest.fixture
def outbox_in_memory(db, override):
    """The outbox as the backend, with no other set-up: as in a project's own test suite."""
    override(**outbox_as_backend())
