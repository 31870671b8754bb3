"""Kept connections, fresh ones and proxies, against servers that close when they please."""

import json
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from django_safe_mail.testing.http import response
from tests.proof.programs import find_program, free_port, open_folder
from tests.support import at_once, wait_for
from tests.support.apis import FakeApi

from .test_api_replies import hand_over, transport_to


class KeepsAlive(FakeApi):
    """Answers requests on each connection until `after_reply` closes it."""

    def __init__(self, name, context=None, **options):
        super().__init__(name, **options)
        self.context, self.connections, self.resumed = context, [], []
        self.header, self.after_reply = "keep-alive", lambda connection: None

    @property
    def url(self):
        return f"{'https' if self.context else 'http'}://127.0.0.1:{self.port}/"

    def wrap(self, listening):
        return self.context.wrap_socket(listening, server_side=True) if self.context else listening

    def on_send(self, request):
        connection = request.connection
        self.connections.append(connection)
        self.resumed.append(getattr(connection, "session_reused", False))
        with connection.makefile("rb") as stream:
            while True:
                connection.sendall(response(*self.api.success, {"Connection": self.header}))
                self.after_reply(connection)
                head = list(iter(lambda: stream.readline().strip().lower(), b""))
                if not head:
                    return
                stream.read(next(int(h[15:]) for h in head if h.startswith(b"content-length:")))


@pytest.fixture
def connect(request):
    def transport(api, **settings):
        made = transport_to(api, **settings)
        request.addfinalizer(made.close)
        return made

    return transport


def send(transport, count):
    return {hand_over(transport).verdict for _ in range(count)}


@pytest.mark.parametrize(
    ("name", "keep_alive", "connections"),
    [("postmark", None, 3), ("postmark", True, 1), ("resend", None, 1), ("resend", False, 3)],
)
def test_reuse_is_the_default_only_with_replays(
    enter, server_context, connect, name, keep_alive, connections
):
    api = enter(KeepsAlive(name, server_context))
    assert send(connect(api, keep_alive=keep_alive), 3) == {"accepted"}
    assert api.resumed == [False, True, True][:connections]


def test_connections_that_start_together_can_each_resume(enter, server_context, connect):
    api = enter(KeepsAlive("postmark", server_context))
    transports = [connect(api) for _ in range(8)]
    assert at_once(8, lambda number: send(transports[number], 2)) == [{"accepted"}] * 8


def test_no_reuse_when_told_to_close(enter, connect):
    api = enter(KeepsAlive("resend"))
    api.header = "close"
    assert (send(connect(api), 2), len(api.connections)) == ({"accepted"}, 2)


@pytest.mark.parametrize("tls", [False, True])
def test_no_reuse_once_the_server_has_closed_without_a_word(enter, server_context, connect, tls):
    api, closed = (
        enter(KeepsAlive("resend", server_context if tls else None)),
        threading.Semaphore(0),
    )

    def close(connection):
        connection.shutdown(socket.SHUT_RDWR)
        closed.release()

    api.after_reply = close
    transport = connect(api)
    for _ in range(3):
        assert send(transport, 1) == {"accepted"}
        assert closed.acquire(timeout=20)


def test_no_reuse_after_a_second(enter, connect, monkeypatch):
    api, monotonic = enter(KeepsAlive("resend")), time.monotonic
    transport = connect(api)
    send(transport, 1)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 1.1)
    assert (send(transport, 1), len(api.connections)) == ({"accepted"}, 2)


def test_a_kept_connection_that_dies_under_a_request_is_doubt(enter, connect):
    api = enter(KeepsAlive("postmark"))
    api.after_reply = lambda connection: (connection.recv(1), connection.shutdown(socket.SHUT_RDWR))
    transport = connect(api, keep_alive=True)
    assert [hand_over(transport).verdict for _ in range(2)] == ["accepted", "unknown"]
    assert len(api.connections) == 1


def test_a_reply_that_is_cut_short_is_doubt(enter, connect):
    api = enter(FakeApi("gateway"))
    api.on_send = lambda request: request.reply(202, {"id": 1}, {"Content-Length": "99"})
    assert send(connect(api), 1) == {"unknown"}


@pytest.mark.parametrize(("status", "verdict"), [(200, "accepted"), (407, "fault")])
def test_a_tunnel_through_a_proxy(enter, server_context, connect, monkeypatch, status, verdict):
    api, heads = enter(KeepsAlive("postmark", server_context)), []
    listener = enter(socket.create_server(("127.0.0.1", 0)))

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def serve():
        with listener.accept()[0] as client, socket.socket() as server:
            heads.append(client.recv(65536))
            client.sendall(b"HTTP/1.1 %d -\r\n\r\n" % status)
            if status == 200:
                server.connect(("127.0.0.1", api.port))
                threading.Thread(target=pump, args=(server, client), daemon=True).start()
                pump(client, server)

    (thread := threading.Thread(target=serve, daemon=True)).start()
    monkeypatch.setenv("https_proxy", f"pat:p%40ss@127.0.0.1:{listener.getsockname()[1]}")
    assert send(connect(api), 1) == {verdict}
    thread.join(20)
    assert heads[0].startswith(b"CONNECT 127.0.0.1:%d " % api.port)
    assert b"Proxy-Authorization: Basic cGF0OnBAc3M=" in heads[0]


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_a_proxy_that_speaks_tls(enter, server_context, connect, monkeypatch):
    api, proxy = enter(FakeApi("postmark")), enter(KeepsAlive("postmark", server_context))
    proxy.on_send = lambda request: request.reply(*api.api.success)
    monkeypatch.setenv("http_proxy", proxy.url)
    transport = connect(api)
    assert (send(transport, 1), len(proxy.sends), api.sends) == ({"accepted"}, 1, [])
    proxy.stop()
    assert send(transport, 1) == {"fault"}


NGINX = """
daemon off; pid {folder}/pid; error_log {folder}/errors; events {{}}
http {{
  log_format connections $connection; access_log {folder}/requests connections;
  client_body_temp_path {folder}/body;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/cert.pem;
    keepalive_requests 7; keepalive_timeout 2s;
    location / {{ return 200 '{reply}'; }}
  }}
}}
"""


@pytest.mark.servers
@pytest.mark.parametrize("keep_alive", [None, True])
def test_nginx_with_limits_and_graceful_restarts(enter, certificate, connect, keep_alive):
    folder, api = enter(open_folder()), KeepsAlive("postmark", context=True)
    api.port = free_port()
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "cert.pem")
    reply = json.dumps(api.api.success[1])
    (folder / "conf").write_text(NGINX.format(folder=folder, port=api.port, reply=reply))
    command = [find_program("nginx", "/usr/sbin"), "-p", folder, "-c", folder / "conf"]
    transport, verdicts = connect(api, keep_alive=keep_alive), []
    with subprocess.Popen([*command, "-e", folder / "errors"]) as nginx:
        try:
            wait_for(lambda: send(transport, 1) == {"accepted"})
            for number in range(200):
                if number % 40 == 20:
                    nginx.send_signal(signal.SIGHUP)
                if number == 100:
                    time.sleep(2.1)  # nginx closes the idle connection
                verdicts.append(hand_over(transport).verdict)
        finally:
            transport.close()
            nginx.send_signal(signal.SIGQUIT)
    served = (folder / "requests").read_text().split()
    accepted, in_doubt = verdicts.count("accepted"), verdicts.count("unknown")
    assert accepted <= len(served) - 1 <= accepted + in_doubt
    # A restart may close a kept connection just as it is used, which is the price of KEEP_ALIVE.
    assert in_doubt <= (5 if keep_alive else 0)
    assert accepted >= 190
    assert (len(set(served)) < 60) == bool(keep_alive)
