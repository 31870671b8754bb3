"""A mail server that only notes who got mail and when. It costs far less CPU than aiosmtpd."""

import asyncio
import json
import re
import socket
import ssl
import time
from enum import Enum, auto
from pathlib import Path
from typing import Any

_REPLIES = {
    b"EHLO": b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 AUTH PLAIN",
    b"AUTH": b"235 Welcome",
    b"DATA": b"354 Go on",
    b"QUIT": b"221 Bye",
}
_END = b"\r\n.\r\n"

LOSES_EVERY = 60
SILENT_FROM = 150
LOOKED_UP = "pat@example.com"


class Fault(Enum):
    """Of the SMTP server. It lasts until there is a file named `mended`."""

    DOWN = auto()
    """It hangs up before its greeting."""
    LOST_ANSWERS = auto()
    """After every so many mails it hangs up, having taken the last."""
    SILENCE = auto()
    """From some mail on, it takes them and does not answer."""
    SUSPENDED = auto()
    """It refuses each mail at the final dot."""


class _Server:
    def __init__(self, round_trip: float, fault: Fault | None, folder: Path) -> None:
        self.round_trip, self._fault, self._folder = round_trip, fault, folder
        self._arrivals = (folder / "arrivals").open("a", buffering=1)
        self.addresses: set[str] = set()

    @property
    def fault(self) -> Fault | None:
        return self._fault if self._fault and not (self._folder / "mended").exists() else None

    def note(self, address: str) -> None:
        self.addresses.add(address)
        self._arrivals.write(f"{time.time()} {address}\n")


class _Session(asyncio.Protocol):
    def __init__(self, server: _Server) -> None:
        self.server, self.round_trip = server, server.round_trip
        self.unread = bytearray()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def reply(self, data: bytes, round_trips: int = 1) -> None:
        if self.round_trip:
            asyncio.get_running_loop().call_later(round_trips * self.round_trip, self._write, data)
        else:
            self._write(data)

    def _write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
            # Or a client without TCP_NODELAY would wait 40 ms for a delayed ACK.
            sock = self.transport.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class Smtp(_Session):
    recipient, in_message = "", False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if self.server.fault is Fault.DOWN:
            transport.abort()
        else:
            self.reply(b"220 sink\r\n", round_trips=3)  # TCP, TLS and the greeting

    def data_received(self, data: bytes) -> None:
        """What comes together is answered together: a final dot and the next envelope, say."""
        self.unread += data
        replies = []
        while True:
            end = _END if self.in_message else b"\r\n"
            if (length := self.unread.find(end)) < 0:
                break
            if not self.in_message:
                replies.append(self._answer(bytes(self.unread[:length])))
            elif reply := self._take_message():
                replies.append(reply)
            else:
                self.unread.clear()
                return
            del self.unread[: length + len(end)]
        if self.in_message:
            del self.unread[: -len(_END)]
        if replies:
            self.reply(b"\r\n".join(replies) + b"\r\n")

    def _take_message(self) -> bytes | None:
        self.in_message, server, fault = False, self.server, self.server.fault
        if fault is Fault.SUSPENDED:
            return b"554 5.7.1 This account is suspended"
        is_new = self.recipient not in server.addresses
        server.note(self.recipient)
        if fault is Fault.SILENCE and len(server.addresses) >= SILENT_FROM:
            return None
        if fault is Fault.LOST_ANSWERS and is_new and len(server.addresses) % LOSES_EVERY == 0:
            self.transport.abort()
            return None
        return b"250 Ok: queued as %d" % time.monotonic_ns()

    def _answer(self, line: bytes) -> bytes:
        verb = line[:4].upper()
        self.in_message = verb == b"DATA"
        if verb == b"RCPT":
            self.recipient = line.partition(b"<")[2].rstrip(b">").decode()
        return _REPLIES.get(verb, b"250 Ok")


class Api(_Session):
    """Its answer suits both the gateway and Anymail's Postmark backend."""

    handshakes = 2  # TCP and TLS

    def data_received(self, data: bytes) -> None:
        self.unread += data
        if asked := re.match(rb"(?s)GET \S+id=([\w-]+).*\r\n\r\n", self.unread):
            event = {"id": asked[1].decode(), "recipient": LOOKED_UP, "status": "delivered"}
            self._respond({"events": [event]})
            return
        length = re.search(rb"(?is)content-length: (\d+).*?\r\n\r\n", self.unread[:4096])
        if not length or len(self.unread) < length.end() + int(length[1]):
            return
        request = json.loads(self.unread[length.end() :])
        self.server.note(to := request.get("To") or request["to"][0])
        self._respond({"id": to, "MessageID": to, "To": to, "ErrorCode": 0, "Message": "OK"})

    def _respond(self, content: object) -> None:
        body = json.dumps(content)
        response = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        self.reply(response.encode(), round_trips=1 + self.handshakes)
        self.unread, self.handshakes = bytearray(), 0


def serve(
    listening: socket.socket,
    kind: type[_Session],
    round_trip: float,
    fault: Fault | None,
    folder: Path,
) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")
    state = _Server(round_trip, fault, folder)

    async def run() -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: kind(state), sock=listening, ssl=tls)
        await server.serve_forever()

    asyncio.run(run())
