"""One HTTP/1.1 connection, on the standard library's client, within a total deadline."""

import http.client
import io
import os
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from requests import certs
from requests.utils import get_auth_from_url

from .deadline import Stopwatch, limit, send_all, time_left, to_connect

MAX_REPLY = 4 * 2**20
_REUSE_WITHIN = 1  # seconds; servers close idle connections after five or more

_making_context = threading.Lock()


class Route(NamedTuple):
    """Where a connection leads. The last three are as `requests` takes them."""

    is_tls: bool
    host: str
    port: int
    proxy: str | None
    verify: bool | str
    cert: str | tuple[str, str] | None

    def proxy_login(self) -> dict[str, str]:
        user, password = get_auth_from_url(self.proxy or "")
        login = b64encode(f"{user}:{password}".encode()).decode()
        return {"Proxy-Authorization": f"Basic {login}"} if user else {}


class Connection:
    """Opened for each request, unless it may `keep` the last one and that is still fresh."""

    def __init__(self, *, keep: bool = False) -> None:
        self.keep = keep
        self._route: Route | None = None
        self._sock: socket.socket | None = None
        self._answered_at = 0.0
        self._tls_session: ssl.SSLSession | None = None

    def open(self, route: Route, deadline: float, watch: Stopwatch) -> None:
        """Nothing of a request is written here, so a failure proves that it was not sent."""
        if route == self._route and self._is_fresh():
            return
        self.close()
        if route != self._route:
            self._route, self._tls_session = route, None
        address = (route.host, route.port)
        if route.proxy:
            proxy = urlsplit(route.proxy)
            address = (proxy.hostname or "", proxy.port or 80)
        deadline = to_connect(deadline)
        self._sock = socket.create_connection(address, time_left(deadline))
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        watch.lap("connect")
        if route.is_tls:
            if route.proxy:
                self._tunnel(route, deadline)
            limit(self._sock, deadline)
            # Threads that start together would each make one, and a session suits only its own.
            with _making_context:
                context = _tls_context(route.verify, route.cert)
            self._sock = context.wrap_socket(
                self._sock, server_hostname=route.host.rstrip("."), session=self._tls_session
            )
            watch.lap("tls")

    def write(self, request: list[bytes], deadline: float) -> None:
        assert self._sock is not None
        # A server may refuse a large upload and close before it ends. Its reply is still there.
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            send_all(self._sock, b"".join(request), deadline)

    def read_head(self, method: str, deadline: float) -> http.client.HTTPResponse:
        assert self._sock is not None
        reader: Any = _Reader(self._sock, deadline)
        reply = http.client.HTTPResponse(reader, method=method)
        try:
            reply.begin()
        except Exception:
            reply.close()
            raise
        return reply

    def read_body(self, reply: http.client.HTTPResponse) -> bytes:
        with reply:
            body = reply.read(MAX_REPLY + 1)
        if len(body) > MAX_REPLY:
            raise http.client.HTTPException(f"The reply is over {MAX_REPLY} bytes.")
        if reply.length:
            raise http.client.IncompleteRead(body, reply.length)
        self._answered_at = time.monotonic()
        if not self.keep or reply.will_close or reply.status < 200:
            if isinstance(self._sock, ssl.SSLSocket) and not self._sock.session_reused:
                self._tls_session = self._sock.session  # it shortens the next handshake
            self.close()
        return body

    def close(self) -> None:
        if self._sock:
            self._sock.close()
            self._sock = None

    def _is_fresh(self) -> bool:
        if self._sock is None or time.monotonic() - self._answered_at > _REUSE_WITHIN:
            return False
        self._sock.setblocking(False)
        try:
            self._sock.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False  # the server has closed it, or has said something unasked

    def _tunnel(self, route: Route, deadline: float) -> None:
        host = f"[{route.host}]" if ":" in route.host else route.host
        target = f"{host}:{route.port}"
        headers = {"Host": target} | route.proxy_login()
        self.write(serialise(route, "CONNECT", target, headers, None), deadline)
        with self.read_head("CONNECT", deadline) as reply:
            if not 200 <= reply.status < 300:
                raise OSError(f"The proxy answered {reply.status} {reply.reason}")


def serialise(
    route: Route, method: str, target: str, headers: Mapping[str, Any], body: Any
) -> list[bytes]:
    writer = _Writer(route.host, route.port)
    writer.default_port = 443 if route.is_tls else 80
    body = body.encode() if isinstance(body, str) else body
    writer.request(method, target, body, headers, encode_chunked="Transfer-Encoding" in headers)
    return writer.pieces


class _Writer(http.client.HTTPConnection):
    """Collects a request in place of sending it."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__(host, port)
        self.pieces: list[bytes] = []

    def send(self, data: Any) -> None:
        self.pieces.append(data)


class _Reader(io.RawIOBase):
    """Stands in for the socket of an `HTTPResponse`, so that each read minds the deadline."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self._sock, self._deadline = sock, deadline

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        limit(self._sock, self._deadline)
        return self._sock.recv_into(buffer)


@cache
def _tls_context(verify: bool | str, cert: str | tuple[str, str] | None) -> ssl.SSLContext:
    """Kept, since loading the trusted certificates costs more than a request does."""
    trusted = os.fspath(certs.where() if isinstance(verify, bool) else verify)  # type: ignore[attr-defined]
    if os.path.isdir(trusted):
        context = ssl.create_default_context(capath=trusted)
    else:
        context = ssl.create_default_context(cafile=trusted)
    context.set_alpn_protocols(["http/1.1"])
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if cert:
        context.load_cert_chain(*(cert if isinstance(cert, tuple) else [cert]))
    return context
