"""Cuts a database connection that stays open and says nothing, as after a failover.

Without it a worker would wait for that answer for ever. With it the call fails like any other,
and the worker reconnects.
"""

import math
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

SILENT_FOR = 15

_this_thread = threading.local()


class Watchdog:
    """Watches the connections of the thread that enters it, whenever it is `armed`."""

    def __enter__(self) -> Self:
        self._deadline = math.inf
        self._done = threading.Event()
        self._sockets: dict[BaseDatabaseWrapper, socket.socket] = {}
        self._settings = {c: c.settings_dict for c in connections.all() if c.vendor != "sqlite"}
        for connection, given in self._settings.items():
            # While it connects there is no socket to cut yet.
            options = {"connect_timeout": SILENT_FOR} | given["OPTIONS"]
            connection.settings_dict = given | {"OPTIONS": options}
            self._note_socket(connection)
        connection_created.connect(self._note_socket)
        self._outer, _this_thread.watchdog = getattr(_this_thread, "watchdog", None), self
        if self._settings:
            threading.Thread(target=self._watch, name="safe-mail-watchdog", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        _this_thread.watchdog = self._outer
        connection_created.disconnect(self._note_socket)
        for sock in self._sockets.values():
            sock.close()
        for connection, given in self._settings.items():
            connection.settings_dict = given

    @contextmanager
    def armed(self, seconds: float = 0) -> Iterator[None]:
        left = self._deadline - time.monotonic()
        self._deadline = time.monotonic() + (seconds or SILENT_FOR)
        try:
            yield
        finally:
            self._deadline = time.monotonic() + left

    def _note_socket(self, connection: BaseDatabaseWrapper, **kwargs: object) -> None:
        """Beforehand, since MySQL's driver does not tell its socket to a second thread."""
        if connection in self._settings:
            if earlier := self._sockets.pop(connection, None):
                earlier.close()
            with suppress(Exception):  # it is not open, which each driver says in its own way
                self._sockets[connection] = socket.socket(
                    fileno=os.dup(connection.connection.fileno())
                )

    def _watch(self) -> None:
        while not self._done.wait(1):
            if time.monotonic() > self._deadline:
                self._deadline = time.monotonic() + SILENT_FOR
                for connection, sock in list(self._sockets.items()):
                    if connection.connection:  # else it may be back in a pool, and another's
                        with suppress(OSError):
                            sock.shutdown(socket.SHUT_RDWR)


@contextmanager
def paused() -> Iterator[None]:
    """For the project's own code, such as a signal receiver, which may take as long as it likes."""
    if watchdog := getattr(_this_thread, "watchdog", None):
        with watchdog.armed(math.inf):
            yield
    else:
        yield
