"""An SMTP server that says exactly the bytes that a test gives it."""

import socketserver
import threading
import time
from contextlib import suppress
from uuid import uuid4

from django.core.mail import EmailMessage

from django_safe_mail.conf import TransportConf
from django_safe_mail.message.freeze import freeze
from django_safe_mail.testing import Arrival, FlakySmtpServer
from django_safe_mail.testing.script import ScriptedServer
from django_safe_mail.transports.factory import make_transport
from django_safe_mail.transports.types import Handoff

from . import PAT

CLOSE = b""


def transport_to(server):
    return make_transport(TransportConf(options=server.transport()["OPTIONS"], live_in_tests=True))


def handoff_to(address, seconds=20, body="Hi.", **fields):
    frozen = freeze(EmailMessage("Hello", body, to=[address]), uuid4(), 2**30)
    return Handoff(uuid4(), uuid4(), frozen, (address,), time.monotonic() + seconds, **fields)


def hand_over(server, seconds=20, body="Hi."):
    transport = transport_to(server)
    try:
        return transport.send(handoff_to(PAT, seconds, body))
    finally:
        transport.close()


def drip(text):
    def say(connection):
        for byte in text:
            connection.sendall(bytes([byte]))
            time.sleep(0.05)

    return say


class RawSmtpServer(ScriptedServer):
    """`replies` maps a step to the bytes to say, or to a function of the socket."""

    transport = FlakySmtpServer.transport

    def __init__(self, pipelining=True, mails_per_connection=None, **replies):
        super().__init__()
        extension = b"250-PIPELINING\r\n" * pipelining
        self.replies = {
            "greeting": b"220 raw\r\n",
            "ehlo": b"250-raw\r\n" + extension + b"250 SIZE 100000000\r\n",
            "data": b"354 go on\r\n",
            "dot": b"250 Ok: queued as R1\r\n",
            "quit": b"221 bye\r\n",
        } | replies
        self.mails_per_connection = mails_per_connection
        self.commands, self.connections = [], 0

    def start(self):
        server = self

        class Handler(socketserver.StreamRequestHandler):
            disable_nagle_algorithm = True

            def handle(self):
                server.connections += 1
                with suppress(OSError):
                    server._converse(self.connection, self.rfile)

        self._listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self._listener.daemon_threads = True
        self._listener.socket.listen(64)
        self.port = self._listener.server_address[1]
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._listener.shutdown()
        self._listener.server_close()

    def _converse(self, connection, reader):
        def say(step):
            reply = self.replies.get(step, b"250 ok\r\n")
            if reply == CLOSE:
                raise ConnectionError
            return reply(connection) if callable(reply) else connection.sendall(reply) or reply

        say("greeting")
        recipients, taken = [], 0
        while taken != self.mails_per_connection and (line := reader.readline()):
            step = line[:4].decode().lower()
            self.commands.append(step)
            reply = say(step) or b""
            if step == "mail":
                recipients = []
            elif step == "rcpt" and reply.startswith(b"250"):
                recipients.append(line.decode().partition("<")[2].partition(">")[0])
            elif step == "data" and reply.startswith(b"354"):
                content = bytearray()
                while (line := reader.readline()) != b".\r\n":
                    if not line:
                        return
                    content += line
                self.inbox.append(Arrival("", recipients, bytes(content)))
                taken += 1
                say("dot")
                if self.replies.get("closes_after_dot"):
                    return
