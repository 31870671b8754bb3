"""The one HTTP layer: `requests` prepares a single request, and we send it and see how far it got.

"Not sent" needs a failure that we saw before the first byte left. If a request gets past this
layer unseen, nothing is known of it.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import Any, Self
from urllib.parse import urlsplit

import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from requests.utils import get_encoding_from_headers, select_proxy, urldefragauth
from urllib3.exceptions import ConnectTimeoutError

from ..text import describe
from .deadline import CONNECT_TIMEOUT, Stopwatch, time_left
from .http_wire import Connection, Route, serialise
from .types import Outcome, Verdict

_LONGEST_RETRY_AFTER = 86400


_exchange: ContextVar[Exchange] = ContextVar("safe_mail_exchange")


class Exchange:
    """Watches the one request that guarded sessions may make inside its `with` block."""

    def __init__(
        self,
        deadline: float,
        headers: Mapping[str, str] | None = None,
        connection: Connection | None = None,
    ) -> None:
        self.deadline = deadline
        self.headers = headers or {}
        self.connection = connection or Connection()
        self.phase = "prepare"
        self.tls: bool | None = None
        self.response: requests.Response | None = None
        self.error: Exception | None = None
        """What we saw go wrong, in `phase`."""
        self.watch = Stopwatch()

    def __enter__(self) -> Self:
        self._token = _exchange.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _exchange.reset(self._token)

    @property
    def has_left(self) -> bool:
        """Whether the server may have the request."""
        return self.phase not in ("prepare", "connect")

    def outcome(self, verdict: Verdict, reply: str = "") -> Outcome:
        outcome = Outcome(verdict, self.phase, reply, timings=self.watch.timings, tls=self.tls)
        if self.response is not None:
            outcome.reply = reply or summarise(self.response)
            outcome.retry_after = retry_after(self.response)
        return outcome

    def failure(self, raised: Exception) -> Outcome:
        """The outcome of a backend's call that raised, and for which we saw no response."""
        # A backend may catch the failure that we saw, and try again with a client of its own.
        if self.has_left or not any(cause is self.error for cause in _causes(raised)):
            return self.outcome(Verdict.UNKNOWN, describe_cause(self.error or raised))
        verdict = Verdict.FAULT if self.phase == "connect" else Verdict.UNEXPLAINED
        return self.outcome(verdict, describe_cause(raised))


def preparing[**Arguments, Result](
    step: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """For a step that sends nothing: if it raises, the exchange has seen that."""

    def watched(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return step(*args, **kwargs)
        except Exception as error:
            if exchange := _exchange.get(None):
                exchange.error = error
            raise

    return watched


def guard(session: Any) -> requests.Session:
    """Route a session through this layer, whatever adapters are or will be mounted on it."""
    guarded: requests.Session = session
    if not hasattr(session, "safe_mail_adapter"):
        session.safe_mail_adapter = adapter = _Adapter(trusts_environment=session.trust_env)
        session.trust_env = False  # it would read the whole environment for each request
        session.get_adapter = lambda url: adapter
        session.get_redirect_target = lambda resp: None
        session.prepare_request = preparing(session.prepare_request)
    return guarded


def summarise(response: requests.Response) -> str:
    return f"HTTP {response.status_code} {response.content[:8192].decode(errors='replace')}"


def json_body(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError, RecursionError:
        return None


def retry_after(response: requests.Response) -> float | None:
    """The seconds for which the server asks to be left alone. A bare 503 asks for some."""
    header = response.headers.get("Retry-After", "")
    try:
        date = parsedate_tz(header)
        seconds = mktime_tz(date) - time.time() if date else float(header)
    except ValueError, OverflowError:
        seconds = math.nan
    if math.isnan(seconds):
        return 0 if response.status_code == 503 else None
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def describe_cause(error: BaseException) -> str:
    """The innermost error: the outer ones quote the URL, which can hold a credential."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return describe(error)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


class _Adapter(BaseAdapter):
    def __init__(self, *, trusts_environment: bool) -> None:
        self._trusts_environment = trusts_environment
        self._environment = cache(_read_environment)

    def send(self, request: requests.PreparedRequest, *args: Any, **settings: Any) -> Any:
        exchange = _exchange.get()
        if exchange.has_left:
            raise requests.RequestException("A hand-off makes one request, and this is a second.")
        try:
            route = self._route(str(request.url), settings)
            exchange.tls = route.is_tls
            request.headers.update({**exchange.headers, "Accept-Encoding": "identity"})
            is_plain = not route.proxy or route.proxy.lower().startswith("http://")
            exchange.response = (_send if is_plain else _send_by_requests)(exchange, route, request)
        except Exception as error:
            exchange.connection.close()
            exchange.error = requests.ConnectionError(describe(error), request=request)
            raise exchange.error from error
        return exchange.response

    def _route(self, url: str, settings: dict[str, Any]) -> Route:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("The URL must begin with https:// or http://.")
        proxies, verify = settings.get("proxies") or {}, settings.get("verify", True)
        if self._trusts_environment:
            environment = self._environment(f"{parts.scheme}://{parts.netloc}")
            proxies = environment["proxies"] | proxies
            verify = environment["verify"] if verify is True else verify
        proxy = select_proxy(url, proxies) if proxies else None
        if proxy and "://" not in proxy:
            proxy = f"http://{proxy}"
        is_tls, cert = parts.scheme == "https", settings.get("cert")
        port = parts.port or (443 if is_tls else 80)
        cert = tuple(cert) if isinstance(cert, list) else cert
        return Route(is_tls, parts.hostname, port, proxy, verify, cert)


def _read_environment(origin: str) -> Mapping[str, Any]:
    return requests.Session().merge_environment_settings(origin, {}, None, None, None)


def _send(exchange: Exchange, route: Route, request: requests.PreparedRequest) -> requests.Response:
    connection, deadline, watch = exchange.connection, exchange.deadline, exchange.watch
    method, target, headers = str(request.method), request.path_url, dict(request.headers)
    headers["Connection"] = "keep-alive" if connection.keep else "close"
    if route.proxy and not route.is_tls:
        target, headers = urldefragauth(str(request.url)), headers | route.proxy_login()
    written = serialise(route, method, target, headers, request.body)
    watch.lap("prepare")

    exchange.phase = "connect"
    connection.open(route, deadline, watch)
    time_left(deadline)  # a worker that was frozen must send nothing

    exchange.phase = "upload"
    connection.write(written, deadline)
    watch.lap("upload")

    exchange.phase = "reply"
    reply = connection.read_head(method, deadline)
    watch.lap("first byte")
    response = requests.Response()
    response._content = connection.read_body(reply)
    response.status_code, response.reason = reply.status, reply.reason
    response.headers.update(reply.headers.items())
    response.encoding = get_encoding_from_headers(response.headers)
    response.url, response.request = str(request.url), request
    return response


def _send_by_requests(
    exchange: Exchange, route: Route, request: requests.PreparedRequest
) -> requests.Response:
    """Through a SOCKS proxy or one that speaks TLS, which the standard library cannot use."""
    exchange.phase = "connect"
    left = time_left(exchange.deadline)
    with closing(HTTPAdapter()) as adapter:
        proxies = {"all": str(route.proxy)}
        adapter.proxy_manager_for(proxies["all"])  # it raises if PySocks is missing
        exchange.phase = "reply"
        try:
            timeout = (min(left, CONNECT_TIMEOUT), left)
            response = adapter.send(request, False, timeout, route.verify, route.cert, proxies)
        except requests.ConnectionError as error:
            reason = getattr(error.args[0], "reason", None)
            if isinstance(getattr(reason, "original_error", reason), ConnectTimeoutError):
                exchange.phase = "connect"  # urllib3 counts a refused connection as one too
            raise
        response._content = response.content
        return response
