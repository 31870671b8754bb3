"""Connecting and logging in, with the settings of Django's SMTP backend."""

import base64
import math
import smtplib
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured
from django.core.mail import DNS_NAME
from django.core.mail.backends.smtp import EmailBackend

from ..conf import TransportConf
from .deadline import time_left, to_connect
from .oauth2 import access_token
from .smtp_wire import ImplicitTlsWire, Listener, Wire

_LONGEST_COMMAND = 512  # RFC 4954, 4: a longer AUTH must wait for the server's challenge

_tls_contexts: WeakKeyDictionary[TransportConf, ssl.SSLContext] = WeakKeyDictionary()
_tls_lock = threading.Lock()


class NoConnection(Exception):
    pass


def overrides(backend: EmailBackend, *names: str) -> bool:
    return any(getattr(type(backend), name) is not getattr(EmailBackend, name) for name in names)


class Connector:
    def __init__(self, conf: TransportConf, backend: Any, *, through_backend: bool) -> None:
        """With `through_backend`, or if a subclass connects in its own way, `open()` does it."""
        self._conf, self._backend = conf, backend
        self._open_backend: Callable[[], object] | None = None
        if through_backend or overrides(backend, "open", "connection_class"):
            self._open_backend = backend.open
        self._patience = float(backend.timeout or math.inf)
        if conf.oauth2_token:
            if not backend.username:
                raise ImproperlyConfigured("OAUTH2_TOKEN needs the mailbox as the SMTP username.")
            backend.password = ""

    def connect(self, deadline: float, listener: Listener | None) -> Wire:
        backend, deadline = self._backend, to_connect(deadline)
        backend.timeout = min(self._patience, time_left(deadline))
        if self._open_backend:
            self._open_backend()
            if not isinstance(backend.connection, smtplib.SMTP):
                raise NoConnection("The backend's open() left no smtplib connection.")
            wire = Wire.adopt(backend.connection, deadline, listener)
        else:
            wire = self._dial(deadline, listener)
        try:
            if not self._open_backend:
                self._greet(wire)
            if self._conf.oauth2_token:
                wire.begin("login")
                _log_in_with_token(wire, backend.username, access_token(self._conf.oauth2_token))
            wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except BaseException:
            wire.close()
            raise
        return wire

    def _dial(self, deadline: float, listener: Listener | None) -> Wire:
        backend = self._backend
        options = {"local_hostname": DNS_NAME.get_fqdn(), "timeout": backend.timeout}
        if backend.use_ssl:
            options["context"] = self._tls_context()
        kind = ImplicitTlsWire if backend.use_ssl else Wire
        return kind(backend.host, backend.port, deadline=deadline, listener=listener, **options)

    def _greet(self, wire: Wire) -> None:
        backend = self._backend
        wire.begin("ehlo")
        wire.ehlo_or_helo_if_needed()
        if backend.use_tls:
            wire.begin("starttls")
            wire.starttls(context=self._tls_context())
            wire.begin("ehlo")
            wire.ehlo_or_helo_if_needed()
        if backend.username and backend.password:
            wire.begin("login")
            wire.login(backend.username, backend.password)

    def _tls_context(self) -> ssl.SSLContext:
        with _tls_lock:  # loading the certificate store costs more than a mail does
            if self._conf not in _tls_contexts:
                _tls_contexts[self._conf] = self._backend.ssl_context
            return _tls_contexts[self._conf]


def _log_in_with_token(wire: Wire, username: str, token: str) -> None:
    login = base64.b64encode(f"user={username}\1auth=Bearer {token}\1\1".encode()).decode()
    wire.secrets = [login, token]
    if len(command := f"AUTH XOAUTH2 {login}") + 2 <= _LONGEST_COMMAND:
        code, text = wire.docmd(command)
    else:
        code, text = wire.docmd("AUTH XOAUTH2")
        if code == 334:
            code, text = wire.docmd(login)
    if code == 334:  # Gmail sends the details of a failure first, and awaits an empty line
        code, text = wire.docmd("")
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, text)
    wire.secrets = []
