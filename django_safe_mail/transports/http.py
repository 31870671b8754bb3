"""The one HTTP layer: a single request, on a fresh connection, within a total deadline.

A server may close a kept connection just as it is used again, and from outside that looks the
same as a lost answer. So no connection is ever used twice.
"""

import http.client
import io
import math
import socket
import ssl
import time
from collections.abc import Mapping
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection
from urllib3.util import create_urllib3_context

from ..text import describe
from .deadline import Stopwatch, limit, send_all, time_left
from .types import Outcome, Verdict

MAX_REPLY = 4 * 2**20
_CONNECT_TIMEOUT = 30
_LONGEST_RETRY_AFTER = 86400

_exchange: ContextVar["Exchange"] = ContextVar("safe_mail_exchange")


class Exchange:
    """Watches the one request that guarded sessions may make inside its `with` block."""

    def __init__(self, deadline: float, headers: Mapping[str, str] | None = None) -> None:
        self.deadline = deadline
        self.headers = headers or {}
        self.phase = "prepare"
        self.has_left = False
        """From here on, the server may have the request."""
        self.tls: bool | None = None
        self.response: requests.Response | None = None
        self.error: BaseException | None = None
        self.watch = Stopwatch()

    def __enter__(self) -> Self:
        self._token = _exchange.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _exchange.reset(self._token)

    def outcome(self, verdict: Verdict, reply: str = "") -> Outcome:
        outcome = Outcome(verdict, self.phase, reply, timings=self.watch.timings, tls=self.tls)
        if self.response is not None:
            outcome.reply = reply or summarise(self.response)
            outcome.retry_after = retry_after(self.response)
        return outcome

    def failure(self) -> Outcome:
        """The outcome of a request that got no whole response."""
        assert self.error is not None
        verdict = Verdict.UNKNOWN if self.has_left else Verdict.FAULT
        return self.outcome(verdict, describe_cause(self.error))


def guard(session: requests.Session) -> requests.Session:
    """Route a session through this layer, whatever adapters are or will be mounted on it."""
    session.get_adapter = lambda url: _Adapter()  # type: ignore[method-assign]
    session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
    return session


def summarise(response: requests.Response) -> str:
    return f"HTTP {response.status_code} {response.content[:8192].decode(errors='replace')}"


def json_body(response: requests.Response) -> Any:
    try:
        return response.json()
    except (ValueError, RecursionError):
        return None


def retry_after(response: requests.Response) -> float | None:
    """The seconds for which the server asks to be left alone. A bare 503 asks for some."""
    header = response.headers.get("Retry-After", "")
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
    except (ValueError, OverflowError):
        seconds = math.nan
    if math.isnan(seconds):
        return 0 if response.status_code == 503 else None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def describe_cause(error: BaseException) -> str:
    """The innermost error: the outer ones quote the URL, which can hold a credential."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return describe(error)


class _Adapter(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        exchange = _exchange.get()
        if exchange.has_left:
            raise requests.RequestException("A hand-off makes one request, and this is a second.")
        exchange.phase = "connect"
        exchange.watch.lap("prepare")
        request.headers.update({**exchange.headers, "Connection": "close"})
        try:
            left = time_left(exchange.deadline)
            kwargs["timeout"] = (min(left, _CONNECT_TIMEOUT), left)
            response = super().send(request, *args, **kwargs)
            exchange.watch.lap("first byte")
            with response:
                response._content = _read_capped(response)
        except Exception as error:
            exchange.error = error
            raise
        finally:
            self.close()
        exchange.response = response
        return response

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _watched(pool.ConnectionCls)
        return pool


def _read_capped(response: requests.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_content(65536):
        body += chunk
        if len(body) > MAX_REPLY:
            raise requests.RequestException(f"The reply is over {MAX_REPLY} bytes.")
    return bytes(body)


class _Reader(io.RawIOBase):
    def __init__(self, stream: Any, sock: socket.socket) -> None:
        self._stream, self._sock = stream, sock

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        limit(self._sock, _exchange.get().deadline)
        return self._stream.readinto(buffer)

    def close(self) -> None:
        self._stream.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_Reader(self.fp.detach(), sock))


class _Watched(HTTPConnection):
    response_class = _Response

    def _new_conn(self) -> socket.socket:
        sock = super()._new_conn()
        _exchange.get().watch.lap("connect")
        return sock

    def connect(self) -> None:
        exchange, settings = _exchange.get(), vars(self)
        exchange.tls = "ssl_context" in settings
        if exchange.tls and (settings["ca_certs"] or settings["ca_cert_dir"]):
            context = _tls_context(
                settings["ca_certs"], settings["ca_cert_dir"], settings["cert_file"]
            )
            settings.update(ssl_context=context, ca_certs=None, ca_cert_dir=None)
        super().connect()
        if exchange.tls:
            exchange.watch.lap("tls")

    def request(self, *args: Any, **kwargs: Any) -> None:
        exchange = _exchange.get()
        if self.sock is None:
            self.connect()
        time_left(exchange.deadline)  # a worker that was frozen must send nothing
        exchange.has_left = True
        exchange.phase = "upload"
        super().request(*args, **kwargs)
        exchange.phase = "reply"
        exchange.watch.lap("upload")

    def send(self, data: Any) -> None:
        send_all(self.sock, data, _exchange.get().deadline)


@cache
def _watched(connection_class: type[HTTPConnection]) -> type[HTTPConnection]:
    return type(connection_class.__name__, (_Watched, connection_class), {})


@cache
def _tls_context(
    file: str | None, folder: str | None, client_certificate: object
) -> ssl.SSLContext:
    """Kept, since loading the trusted certificates costs more than a request does."""
    context = create_urllib3_context()
    context.load_verify_locations(file, folder)
    return context
