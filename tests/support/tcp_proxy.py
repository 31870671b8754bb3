"""A TCP proxy in front of a database or a broker, which a test can cut or silence."""

import socket
import threading
from contextlib import suppress

from django.db import connection

_PORTS = {"postgresql": 5432, "mysql": 3306}


class TcpProxy:
    def __init__(self, host, port):
        self._target = host, port

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.is_down = False
        self.connected = self.turned_away = 0
        self._sockets, self._silenced = [], set()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()
        return self

    def __exit__(self, *exception):
        # First, or a client that reconnects at once would leave sockets that nobody closes.
        _shut(self._listener)
        self._accepting.join()
        self.cut()
        for sock in [self._listener, *self._sockets]:
            sock.close()

    def cut(self):
        """End the connections that are open. New ones work unless it `is_down`."""
        for sock in self._sockets:
            _shut(sock)

    def silence(self):
        """The connections that are open stay so, and get no more answers."""
        self._silenced.update(self._sockets[::2])

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                if self.is_down:
                    self.turned_away += 1
                    client.close()
                    continue
                self.connected += 1
                self._sockets += [client, server := socket.create_connection(self._target)]
                for pair in [(client, server), (server, client)]:
                    pair[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if sink not in self._silenced:
                    sink.sendall(data)
        _shut(sink)


class DatabaseProxy(TcpProxy):
    def __init__(self):
        given = connection.settings_dict
        super().__init__(given["HOST"], int(given["PORT"] or _PORTS[connection.vendor]))

    @property
    def database(self):
        return connection.settings_dict | {"HOST": "127.0.0.1", "PORT": self.port}


def _shut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
