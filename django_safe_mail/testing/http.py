"""A scripted HTTP server, whatever API it plays."""

import json
import socket
import threading
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from .script import Act, ScriptedServer


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    connection: socket.socket

    def reply(self, status: int, body: Any, headers: dict[str, str] | None = None) -> None:
        self.connection.sendall(response(status, body, headers))

    def reply_as(self, act: Act, success: bytes) -> None:
        """Answer a request that was accepted or dropped. Saying nothing closes the connection."""
        if act == "accept":
            self.connection.sendall(success)
        elif act == "accept_then_garble":
            self.reply(502, b"<html>Bad gateway</html>")
        elif act == "accept_then_time_out":
            self.connection.recv(1)  # until the client gives up


def response(status: int, body: Any, headers: dict[str, str] | None = None) -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = {"Content-Type": "application/json", "Content-Length": len(content)}
    head |= {"Connection": "close", **(headers or {})}
    lines = [f"HTTP/1.1 {status} -", *(f"{name}: {value}" for name, value in head.items())]
    return "\r\n".join([*lines, "", ""]).encode() + content


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


class HttpServer(ScriptedServer):
    _listener: _Listener | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/"

    def handle(self, request: Request) -> None:
        raise NotImplementedError

    def wrap(self, listening: socket.socket) -> socket.socket:
        """Override this to serve TLS."""
        return listening

    def start(self) -> None:
        handle = self.handle

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
                if len(body := self.rfile.read(size)) == size:
                    target = self.command, url.path, dict(parse_qsl(url.query))
                    with suppress(OSError):  # the client has gone
                        handle(Request(*target, self.headers, body, self.connection))

            do_POST = do_GET

        self._listener = _Listener(("127.0.0.1", self.port), Handler)
        self._listener.socket = self.wrap(self._listener.socket)
        self.port = self._listener.server_port
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        if self._listener:
            self._listener.shutdown()
            self._listener.server_close()
            self._listener = None
