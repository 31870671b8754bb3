import socket

import pytest
from aiosmtpd.smtp import AuthResult

from django_safe_mail import get_status
from django_safe_mail.testing import FlakySmtpServer
from tests.support import last_report, queue, state
from tests.support.raw_smtp import RawSmtpServer

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


def connect_with(configure, server, **options):
    entry = {"OPTIONS": server.transport()["OPTIONS"] | options, "LIVE_IN_TESTS": True}
    configure(TRANSPORTS={"default": entry})


def check_password(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == b"right-password", handled=False)


def test_a_wrong_password_holds_mail_until_it_is_mended(outbox_to, configure, server_context):
    server = FlakySmtpServer(
        tls_context=server_context, authenticator=check_password, auth_required=True
    )
    outbox = outbox_to(server)
    mails = [queue() for _ in range(20)]
    connect_with(configure, server, use_tls=True, username="shop", password="wrong-password")
    for _ in range(10):
        outbox.reconcile()
        outbox.advance(61)
    assert {(state(mail), mail.tries) for mail in mails} == {("queued", 0)}
    assert "535" in get_status().transports[0].last_error

    connect_with(configure, server, use_tls=True, username="shop", password="right-password")
    outbox.reconcile()
    assert ({state(mail) for mail in mails}, len(outbox.inbox)) == ({"sent"}, 20)
    assert last_report(mails[0])["tls"] is True
    assert get_status().transports[0].failures == 0


def test_an_untrusted_certificate_gets_no_mail(outbox_to, configure, server_context, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    outbox = outbox_to(FlakySmtpServer(tls_context=server_context))
    connect_with(configure, outbox.server, use_tls=True)
    mail = queue()
    outbox.deliver()
    assert (state(mail), outbox.inbox) == ("queued", [])
    assert "CERTIFICATE_VERIFY_FAILED" in get_status().transports[0].last_error


def test_implicit_tls(outbox_to, configure, server_context):
    class ImplicitTls(RawSmtpServer):
        def _converse(self, connection: socket.socket, reader):
            secured = server_context.wrap_socket(connection.dup(), server_side=True)
            with secured, secured.makefile("rb") as lines:
                super()._converse(secured, lines)

    outbox = outbox_to(ImplicitTls())
    connect_with(configure, outbox.server, use_ssl=True)
    mail = queue()
    outbox.deliver()
    assert (state(mail), last_report(mail)["tls"], len(outbox.inbox)) == ("sent", True, 1)
