import re
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_safe_mail.models import EmailAttempt
from tests.support import PAT
from tests.support.apis import FakeApi
from tests.support.raw_smtp import CLOSE, RawSmtpServer


def run(*arguments):
    call_command("email_test", *arguments, stdout=(output := StringIO()))
    return output.getvalue()


def test_it_sends_at_once_and_shows_each_phase(smtp):
    output = run(f" {PAT} ", "--transport", " Default", "--from", "other@example.com")
    steps = re.findall(r"^(\w+) +\d+ ms  \d{3} ", output, re.MULTILINE)
    assert steps == ["connect", "ehlo", "mail", "rcpt", "data", "reply"]
    assert "queued as Q1" in output
    assert [(mail.sender, mail.recipients) for mail in smtp.inbox] == [("other@example.com", [PAT])]
    assert not EmailAttempt.objects.exists()


def test_it_works_over_an_api(api):
    assert "fake-1" in run(PAT)
    api.server.always("refuse_account")
    with pytest.raises(CommandError, match=r"(?s)403.*account is active"):
        run(PAT)


@pytest.mark.parametrize(
    ("replies", "options", "words"),
    [
        ({"greeting": CLOSE}, {}, "At connect: .*port 465"),
        ({"greeting": b"554 no\r\n"}, {}, "554 no.*turns this machine away"),
        ({}, {"use_tls": True}, "At starttls: .*Port 587"),
        ({}, {"username": "shop", "password": "s3cret"}, "At login: .*encrypted connection"),
        ({"rcpt": b"554 Access denied\r\n"}, {}, "At rcpt: 554 Access denied.*No login is set"),
        ({"rcpt": b"550 5.1.1 \x1b[2J\r\n"}, {}, r"550 5.1.1  \[2J.*another address"),
        ({"dot": CLOSE}, {}, "may or may not"),
        (
            {"ehlo": b"250-raw\r\n250 AUTH PLAIN\r\n", "auth": b"535 not s3cret\r\n"},
            {"username": "shop", "password": "s3cret"},
            r"At login: 535 not \[hidden\].*EMAIL_HOST_PASSWORD",
        ),
    ],
)
def test_a_failure_says_what_to_change(outbox_to, configure, replies, options, words):
    entry = outbox_to(RawSmtpServer(**replies)).server.transport() | {"LIVE_IN_TESTS": True}
    entry["OPTIONS"] |= options
    configure(TRANSPORTS={"default": entry})
    with pytest.raises(CommandError, match=f"(?s){words}") as failure:
        run(PAT)
    assert failure.value.returncode == 1


def test_an_api_at_the_wrong_address(outbox_to):
    outbox_to(FakeApi("postmark")).server.on_send = lambda request: request.reply(404, b"<html>")
    with pytest.raises(CommandError, match="Check the URL"):
        run(PAT)


def test_a_server_that_is_down(smtp):
    smtp.server.stop()
    with pytest.raises(CommandError, match="Nothing listens"):
        run(PAT)


def test_the_staging_guard_applies(smtp, configure):
    configure(ALLOW_ONLY=["*@corp.example"])
    with pytest.raises(CommandError, match="ALLOW_ONLY"):
        run(PAT)
    assert smtp.inbox == []


@pytest.mark.parametrize(
    "arguments", [["pat"], [""], [f"{PAT}, {PAT}"], [f"{PAT}\nBcc: x"], [PAT, "--transport", "x"]]
)
def test_bad_input_sends_nothing(smtp, arguments):
    with pytest.raises(CommandError):
        run(*arguments)
    assert smtp.inbox == []
