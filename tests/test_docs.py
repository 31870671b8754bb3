"""Each page's Python samples run in order, as the module `shop.mail`."""

import os
import re
import sys
from dataclasses import fields
from datetime import date
from types import ModuleType
from unittest import mock
from uuid import uuid4

import pytest
from django.test import override_settings

import django_safe_mail
from django_safe_mail import conf, signals
from django_safe_mail.checks import check_settings
from django_safe_mail.transports.factory import make_live_transport
from django_safe_mail.transports.providers import _built_in
from example_project.bookings.models import Booking

from .support import PAT, allows_deprecated, queue
from .support.docs import samples
from .support.project import ROOT

pytestmark = allows_deprecated
SMTP_MAILER = {"OPTIONS": {"host": "127.0.0.1"}}


@pytest.fixture
def run_page(smtp, enter):
    module = ModuleType("shop.mail")
    booking = Booking.objects.create(reference=uuid4(), email=PAT, night=date(2030, 6, 1))
    vars(module).update(Booking=Booking, booking=booking, INSTALLED_APPS=[])
    enter(mock.patch.dict(sys.modules, {"shop": ModuleType("shop"), "shop.mail": module}))
    secrets = dict.fromkeys(["POSTMARK_TOKEN", "COURIER_KEY", "GATEWAY_TOKEN"], "fake")
    enter(mock.patch.dict(os.environ, secrets))

    def run(page):
        assert samples(page)
        for sample in samples(page):
            exec(sample, vars(module))
            if safe_mail := vars(module).pop("SAFE_MAIL", None):
                with override_settings(SAFE_MAIL=safe_mail, MAILERS={"default": SMTP_MAILER}):
                    assert check_settings() == []
                    assert all(map(make_live_transport, conf.get_conf().transports.values()))
        smtp.deliver()
        return module

    return run


def test_the_readme(run_page, smtp):
    run_page("README.md")
    assert [arrival.subject for arrival in smtp.inbox] == ["Confirmed"]


def test_sending(run_page, smtp):
    run_page("docs/sending.md")
    assert [arrival.subject for arrival in smtp.inbox] == ["Confirmed", "Your invoice"]


def test_the_api(run_page, smtp, caplog):
    smtp.server.will("refuse")
    queue()
    assert signals.refused.disconnect(run_page("docs/api.md").note_refusal)
    assert "will never arrive" in caplog.text


@pytest.mark.parametrize(
    "page", ["settings", "production", "blocking", "staging", "providers", "gateway"]
)
def test_settings_pass_the_checks(run_page, page):
    run_page(f"docs/{page}.md")


def first_column(page):
    return set(re.findall(r"^\| `?([\w ]+?)[`(]? ?[|(]", (ROOT / page).read_text(), re.MULTILINE))


def test_every_setting_name_and_provider_is_listed():
    names = {f.name.upper() for kind in (conf.Conf, conf.TransportConf) for f in fields(kind)}
    names |= {field.name for field in fields(conf.Purpose)}
    assert names - first_column("docs/settings.md") == {"NAME"}
    assert set(django_safe_mail.__all__) <= first_column("docs/api.md")
    providers = {provider.name for provider in _built_in().values()}
    assert providers - first_column("docs/providers.md") == {"Gateway"}
