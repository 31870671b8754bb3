import base64

import pytest
from aiosmtpd.smtp import AuthResult

from django_safe_mail import get_status
from django_safe_mail.testing import FlakySmtpServer
from tests.support import queue, state

pytestmark = pytest.mark.filterwarnings(
    "ignore:Session.login_data", "ignore:Requiring AUTH while not requiring TLS"
)


class WantsToken(FlakySmtpServer):
    """It fails a login as Gmail does, with a challenge before the refusal."""

    def __init__(self, token):
        super().__init__(auth_required=True, auth_require_tls=False)
        self.expected = f"user=shop@example.com\1auth=Bearer {token}\1\1".encode()

    def transport(self):
        entry = super().transport()
        entry["OPTIONS"] |= {"username": "shop@example.com", "password": "left-over"}
        return entry

    async def auth_XOAUTH2(self, smtp, words):
        login = base64.b64decode(words[1]) if words[1:] else await smtp.challenge_auth("")
        if login != self.expected:
            await smtp.challenge_auth('{"status": "401"}')
            await smtp.push(f"535 5.7.8 Not accepted: {login.split()[-1][:-2].decode()}")
        return AuthResult(success=login == self.expected, handled=True)


@pytest.mark.parametrize("token", ["short", "x" * 2000], ids=["short", "too long for one line"])
def test_an_expired_token_holds_mail_until_there_is_a_fresh_one(outbox_to, token):
    tokens = ["expired-token"]
    outbox = outbox_to(WantsToken(token), OAUTH2_TOKEN=lambda: tokens[-1], TIMEOUT=20)
    mail = queue()
    outbox.deliver()
    assert (state(mail), mail.tries) == ("queued", 0)
    assert get_status().transports[0].last_error == "535 5.7.8 Not accepted: [hidden]"
    tokens.append(f"{token}\n")
    outbox.advance(61)
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == ("sent", 1)


def fails():
    raise RuntimeError("client_secret=s3cret")


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (fails, "OAUTH2_TOKEN raised RuntimeError."),
        (lambda: {"access_token": "s3cret"}, "as a string."),
        (lambda: "", "as a string."),
    ],
)
def test_a_function_that_gives_no_token_is_a_fault_of_the_transport(outbox_to, function, words):
    outbox = outbox_to(WantsToken("fresh"), OAUTH2_TOKEN=function, TIMEOUT=20)
    mail = queue()
    outbox.deliver()
    assert (state(mail), mail.tries) == ("queued", 0)
    assert get_status().transports[0].last_error.endswith(words)
