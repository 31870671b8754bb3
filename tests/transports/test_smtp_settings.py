import pytest
from django.core.exceptions import ImproperlyConfigured

from django_safe_mail.conf import TransportConf, get_conf
from django_safe_mail.transports.factory import make_live_transport
from tests.support import queue
from tests.support.docs import samples
from tests.support.raw_smtp import RawSmtpServer

SMTP = {"host": "127.0.0.1", "username": "shop", "password": "s3cret"}
GATEWAY = {"backend": "django_safe_mail.backends.GatewayBackend"}
IMAP = {"HOST": "127.0.0.1"}


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"imap": {"FOLDER": "Sent"}}, "needs a HOST"),
        ({"imap": IMAP | {"FOLDRE": "Sent"}}, "Did you mean 'FOLDER'"),
        ({"imap": IMAP | {"PORT": "many"}}, "whole number"),
        ({"imap": IMAP | {"USERNAME": "archive"}}, "a PASSWORD"),
        ({"imap": IMAP | {"USE_SSL": True, "USE_TLS": True}}, "not both"),
        ({"imap": IMAP, "options": {"url": "http://127.0.0.1/"}} | GATEWAY, "for SMTP"),
        ({"oauth2_token": str, "options": SMTP | {"username": ""}}, "username"),
    ],
)
def test_a_bad_setting_is_named(given, words):
    with pytest.raises(ImproperlyConfigured, match=words):
        make_live_transport(TransportConf(**{"options": SMTP} | given))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (993, True, False)),
        ({" port ": "143"}, (143, False, True)),
        ({"use_tls": "true"}, (143, False, True)),
        ({"USE_TLS": False}, (993, True, False)),
        ({"PORT": 143, "USE_TLS": False}, (143, True, False)),
        ({"USE_SSL": "no"}, (143, False, False)),
    ],
)
def test_imap_is_encrypted_unless_that_is_turned_off(given, expected):
    account = make_live_transport(TransportConf(options=SMTP, imap=IMAP | given)).provider._account
    assert (account.port, account.use_ssl, account.use_tls) == expected


@pytest.mark.parametrize(("provider", "has_header"), [("", True), ("resend", False)])
def test_the_header_of_a_try_is_left_out_where_replays_need_the_same_bytes(
    outbox_to, provider, has_header
):
    imap = IMAP | {"USERNAME": "archive", "PASSWORD": "s3cret"}
    outbox = outbox_to(RawSmtpServer(), IMAP=imap, PROVIDER=provider, TIMEOUT=20)
    queue()
    outbox.deliver()
    assert ("X-Safe-Mail-Try" in outbox.inbox[0].message) == has_header


def test_the_samples_in_the_manual(override, monkeypatch):
    monkeypatch.setattr("django_safe_mail.values.import_string", lambda path: str)
    oauth2, imap = (
        run_sample(sample)["TRANSPORTS"]["default"] for sample in samples("docs/smtp.md")
    )
    override(SAFE_MAIL={"TRANSPORTS": {"oauth2": oauth2, "imap": imap | {"OPTIONS": SMTP}}})
    transports = get_conf().transports
    assert make_live_transport(transports["oauth2"]).conf.oauth2_token
    assert make_live_transport(transports["imap"]).provider.can_look_up


def run_sample(sample):
    exec(sample, names := {})
    return names["SAFE_MAIL"]
