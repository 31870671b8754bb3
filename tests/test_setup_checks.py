"""The checks for settings that are valid, and under which mail would still go astray."""

import re
import subprocess
import sys

import pytest
from django.core import checks

from tests.support import allows_deprecated
from tests.support.project import ROOT

pytestmark = allows_deprecated
SMTP = {"BACKEND": "django.core.mail.backends.smtp.EmailBackend", "OPTIONS": {"host": "127.0.0.1"}}
POSTMARK = {"BACKEND": "anymail.backends.postmark.EmailBackend"}
TOKEN = {"POSTMARK_SERVER_TOKEN": "fake"}


def ids(deploy=False):
    found = checks.run_checks(tags=["django_safe_mail"], include_deployment_checks=deploy)
    return [problem.id.rpartition(".")[2] for problem in found]


@pytest.mark.parametrize(
    ("values", "transports", "expected"),
    [
        ({"ANYMAIL": TOKEN}, {"default": SMTP}, ["W010"]),
        ({"ANYMAIL_POSTMARK_SERVER_TOKEN": "fake"}, {"default": SMTP}, ["W010"]),
        ({"ANYMAIL": TOKEN}, {"default": SMTP, "bulk": POSTMARK}, []),
        ({"ANYMAIL": {"WEBHOOK_SECRET": "a:b"}}, {"default": SMTP}, []),
    ],
)
def test_anymail_is_set_and_not_used(override, values, transports, expected):
    override(**values, SAFE_MAIL={"TRANSPORTS": transports})
    assert ids() == expected


@pytest.mark.parametrize("name", ["console", "filebased", "locmem", "dummy", "smtp"])
def test_a_deployment_needs_transports_that_send(override, tmp_path, name):
    options = {"filebased": {"file_path": tmp_path}, "smtp": SMTP["OPTIONS"]}.get(name, {})
    bulk = {"BACKEND": f"django.core.mail.backends.{name}.EmailBackend", "OPTIONS": options}
    override(SAFE_MAIL={"TRANSPORTS": {"default": SMTP, "bulk": bulk}})
    assert (ids(), ids(deploy=True)) == ([], [] if name == "smtp" else ["E010"])


@pytest.mark.parametrize(
    ("safe_mail", "expected"),
    [
        ({"ALLOW_ONLY": []}, ["W012"]),
        ({"ALLOW_ONLY": [], "REDIRECT_TO": "qa@corp.example"}, []),
        ({"ALLOW_ONLY": ["*@corp.example"]}, []),
    ],
)
def test_a_staging_guard_that_lets_nobody_through(override, safe_mail, expected):
    override(SAFE_MAIL=safe_mail)
    assert ids() == expected


def ids_outside_tests(**values):
    """Of a project with these settings, in a process where Django's test environment is off."""
    program = f"""
import django
from django.conf import settings
from django.core.management import call_command

settings.configure(**{ {"INSTALLED_APPS": ["django_safe_mail"]} | values!r})
django.setup()
call_command("check", tags=["django_safe_mail"], fail_level="WARNING")
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    found = sorted(re.findall(r"\(django_safe_mail\.(\w+)\)", done.stderr))
    assert done.returncode == bool(found), done.stderr
    return found


CONSOLE = "django.core.mail.backends.console.EmailBackend"


@pytest.mark.servers
@pytest.mark.parametrize(
    ("backend", "transport", "expected"),
    [
        (CONSOLE, {}, ["W011"]),
        (CONSOLE, {"BACKEND": CONSOLE}, []),
        ("django_safe_mail.backends.OutboxBackend", {}, []),
    ],
)
def test_mail_waits_while_the_backend_is_switched_off(backend, transport, expected):
    safe_mail = {"TRANSPORTS": {"default": transport}}
    assert ids_outside_tests(EMAIL_BACKEND=backend, SAFE_MAIL=safe_mail) == expected


TENANTS = {
    "INSTALLED_APPS": ["django_tenants", "django.contrib.contenttypes", "django_safe_mail"],
    "SHARED_APPS": ["django_tenants", "django_safe_mail"],
    "TENANT_MODEL": "shops.Shop",
    "DATABASE_ROUTERS": ["django_tenants.routers.TenantSyncRouter"],
    "DATABASES": {"default": {"ENGINE": "django_tenants.postgresql_backend", "NAME": "unused"}},
}
SHARED = {"TENANT_APPS": ["django.contrib.contenttypes"]}
ACCEPTED = {"SILENCED_SYSTEM_CHECKS": ["django_safe_mail.E011"]}
SEVERAL_TYPES = {
    "HAS_MULTI_TYPE_TENANTS": True,
    "MULTI_TYPE_DATABASE_FIELD": "type",
    "TENANT_TYPES": {"public": {"APPS": []}, "shop": {"APPS": ["django_safe_mail"]}},
}


@pytest.mark.servers
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SHARED, ["E011"]),
        (SHARED | ACCEPTED, []),
        ({"TENANT_APPS": ["django_safe_mail.apps.SafeMailConfig"]} | ACCEPTED, ["E012"]),
        (SEVERAL_TYPES, ["E011", "E012"]),
    ],
)
def test_django_tenants_is_not_supported_silently(values, expected):
    assert ids_outside_tests(**TENANTS, **values) == expected
