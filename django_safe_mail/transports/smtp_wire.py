"""SMTP replies, read strictly and within a deadline.

smtplib makes up reply codes for what it cannot parse, and those must never pass for proof.
"""

import re
import smtplib
import socket
from functools import cache
from typing import Any, NamedTuple

from .deadline import limit, send_all

_LINE = re.compile(rb"([2-5][0-5][0-9])(?:([ -])(.*))?", re.DOTALL)
_MAX_REPLY = 64 * 1024


class Garbled(OSError):
    pass


class Reply(NamedTuple):
    code: int
    text: str

    def __str__(self) -> str:
        return f"{self.code} {self.text}"


class Wire(smtplib.SMTP):
    deadline: float
    sock: socket.socket
    unread = b""

    def __init__(self, *args: Any, deadline: float, **kwargs: Any) -> None:
        self.deadline = deadline
        try:
            super().__init__(*args, **kwargs)
        except BaseException:
            self.close()
            raise

    def write(self, data: bytes | memoryview) -> None:
        send_all(self.sock, data, self.deadline)

    def read_reply(self) -> Reply:
        code, texts, size = None, [], 0
        while True:
            line = self._read_line()
            size += len(line)
            match = _LINE.fullmatch(line.rstrip(b"\r"))
            if not match or code not in (None, match[1]) or size > _MAX_REPLY:
                raise Garbled(f"not an SMTP reply: {line[:200]!r}")
            code = match[1]
            texts.append((match[3] or b"").strip())
            if match[2] != b"-":
                return Reply(int(code), b"\n".join(texts).decode(errors="replace"))

    def _read_line(self) -> bytes:
        while b"\n" not in self.unread:
            if len(self.unread) > _MAX_REPLY:
                raise Garbled("the reply has no end")
            limit(self.sock, self.deadline)
            if not (received := self.sock.recv(16384)):
                raise smtplib.SMTPServerDisconnected("the server closed the connection")
            self.unread += received
        line, _, self.unread = self.unread.partition(b"\n")
        return line

    # smtplib's greeting, EHLO, STARTTLS, AUTH and QUIT go through these two.

    def send(self, data: Any) -> None:
        if self.sock is None:
            raise smtplib.SMTPServerDisconnected("not connected")
        self.unread = b""  # what came before STARTTLS must not pass for an encrypted reply
        self.write(data.encode(self.command_encoding) if isinstance(data, str) else data)

    def getreply(self) -> tuple[int, bytes]:
        reply = self.read_reply()
        return reply.code, reply.text.encode()


@cache
def wire_class(connection_class: type) -> type[Wire]:
    return type("Wire", (Wire, connection_class), {})
