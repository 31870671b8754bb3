"""SMTP replies, read strictly and within a deadline.

smtplib makes up reply codes for what it cannot parse, and those must never pass for proof.
"""

import re
import smtplib
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from urllib3.util import wait_for_read

from .deadline import limit, send_all

_LINE = re.compile(rb"([2-5]\d\d)(?:([ -])(.*))?", re.DOTALL)
_MAX_REPLY = 64 * 1024


class Garbled(OSError):
    pass


class Reply(NamedTuple):
    code: int
    text: str

    def __str__(self) -> str:
        return f"{self.code} {self.text}"


Listener = Callable[[str, Reply | None], None]
"""Hears each step as it begins, and each reply with its step."""


class Wire(smtplib.SMTP):
    sock: socket.socket

    def __init__(
        self, *args: Any, deadline: float, listener: Listener | None, **kwargs: Any
    ) -> None:
        self.deadline, self._listener = deadline, listener
        self.secrets: list[str] = []
        """Taken out of replies, since a server may quote a login that it cannot read."""
        self._bytes = b""
        self._replies: deque[Reply] = deque()
        self._adopted: smtplib.SMTP | None = None
        self.begin("connect")
        try:
            super().__init__(*args, **kwargs)
        except BaseException:
            self.close()
            raise

    @classmethod
    def adopt(cls, client: smtplib.SMTP, deadline: float, listener: Listener | None) -> Self:
        """Carry on over the connection that a project's own backend has opened."""
        client.ehlo_or_helo_if_needed()
        wire = cls(local_hostname=client.local_hostname, deadline=deadline, listener=listener)
        assert client.sock is not None
        wire.sock, wire.esmtp_features, wire._adopted = client.sock, client.esmtp_features, client
        return wire

    @property
    def is_open(self) -> bool:
        return self.sock is not None and self.sock.fileno() != -1

    @property
    def has_unread(self) -> bool:
        return bool(self._bytes or self._replies)

    def has_incoming(self) -> bool:
        """Whether the server has said more, or has hung up."""
        return wait_for_read(self.sock, timeout=0)

    def begin(self, step: str) -> None:
        self.step = step
        if self._listener:
            self._listener(step, None)

    def write(self, data: bytes | memoryview) -> None:
        send_all(self.sock, data, self.deadline)

    def read_reply(self) -> Reply:
        self._receive(1, self.deadline)
        reply = self._replies.popleft()
        for secret in self.secrets:
            reply = Reply(reply.code, reply.text.replace(secret, "[hidden]"))
        if self._listener:
            self._listener(self.step, reply)
        return reply

    def peek(self, count: int, seconds: float) -> tuple[list[Reply], OSError | None]:
        """The next replies, which stay unread, and the reason if there are fewer than `count`."""
        try:
            self._receive(count, min(self.deadline, time.monotonic() + seconds))
        except OSError as error:
            return list(self._replies), error
        return list(self._replies), None

    def close(self) -> None:
        """Without QUIT, which a server that awaits content would take for part of it."""
        if self._adopted:
            self._adopted.close()
        super().close()

    def _receive(self, count: int, deadline: float) -> None:
        while len(self._replies) < count:
            if reply := self._parse():
                self._replies.append(reply)
                continue
            if len(self._bytes) > _MAX_REPLY:
                raise Garbled("the reply has no end")
            limit(self.sock, deadline)
            if not (received := self.sock.recv(16384)):
                raise smtplib.SMTPServerDisconnected("the server closed the connection")
            self._bytes += received

    def _parse(self) -> Reply | None:
        """Take one reply off the bytes that have arrived, if it is whole."""
        code, texts, start = None, [], 0
        while end := self._bytes.find(b"\n", start) + 1:
            line = self._bytes[start:end].rstrip(b"\r\n")
            if not (match := _LINE.fullmatch(line)) or code not in (None, match[1]):
                raise Garbled(f"not an SMTP reply: {line[:200]!r}")
            code, start = match[1], end
            texts.append((match[3] or b"").strip())
            if match[2] != b"-":
                self._bytes = self._bytes[end:]
                return Reply(int(code), b"\n".join(texts).decode(errors="replace"))
        return None

    # smtplib's greeting, EHLO, STARTTLS, AUTH and QUIT go through these two.

    def send(self, data: Any) -> None:
        if self.sock is None:
            raise smtplib.SMTPServerDisconnected("not connected")
        self._bytes = b""  # what came before STARTTLS must not pass for an encrypted reply
        self.write(data.encode(self.command_encoding) if isinstance(data, str) else data)

    def getreply(self) -> tuple[int, bytes]:
        reply = self.read_reply()
        return reply.code, reply.text.encode()


class ImplicitTlsWire(Wire, smtplib.SMTP_SSL):
    pass
