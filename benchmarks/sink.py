"""A mail server that only notes who got mail and when. It costs far less CPU than aiosmtpd."""

import asyncio
import json
import re
import socket
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_REPLIES = {
    b"EHLO": b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 AUTH PLAIN",
    b"AUTH": b"235 Welcome",
    b"DATA": b"354 Go on",
    b"QUIT": b"221 Bye",
}
_END = b"\r\n.\r\n"


class _Session(asyncio.Protocol):
    def __init__(self, round_trip: float, note: Callable[[str], object]) -> None:
        self.round_trip, self.note = round_trip, note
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
        self.reply(b"220 sink\r\n", round_trips=3)  # TCP, TLS and the greeting

    def data_received(self, data: bytes) -> None:
        self.unread += data
        if self.in_message and not self.unread.endswith(_END):
            del self.unread[: -len(_END)]
        elif self.in_message:
            self.unread.clear()
            self.in_message = False
            self.note(self.recipient)
            self.reply(b"250 Ok: queued as %d\r\n" % time.monotonic_ns())
        else:
            *lines, self.unread = self.unread.split(b"\r\n")
            self.reply(b"".join(self._answer(bytes(line)) + b"\r\n" for line in lines))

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
        length = re.search(rb"(?is)content-length: (\d+).*?\r\n\r\n", self.unread[:4096])
        if not length or len(self.unread) < length.end() + int(length[1]):
            return
        request, self.unread = json.loads(self.unread[length.end() :]), bytearray()
        self.note(to := request.get("To") or request["to"][0])
        body = json.dumps({"id": to, "MessageID": to, "To": to, "ErrorCode": 0, "Message": "OK"})
        response = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        self.reply(response.encode(), round_trips=1 + self.handshakes)
        self.handshakes = 0


def serve(listening: socket.socket, kind: type[_Session], round_trip: float, folder: Path) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem")

    async def run(note: Callable[[str], object]) -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: kind(round_trip, note), sock=listening, ssl=tls)
        await server.serve_forever()

    with (folder / "arrivals").open("a", buffering=1) as arrivals:
        asyncio.run(run(lambda address: arrivals.write(f"{time.time()} {address}\n")))
