"""A total deadline for a socket. Its own timeout starts again with every byte that arrives."""

import math
import socket
import time

CONNECT_TIMEOUT = 20  # short enough for a fallback to take over within 30 seconds
_SLACK = 0.05  # seconds; setting the timeout is a system call, so it is left when this close
_SEND_AT_ONCE = 256 * 1024


def time_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError("the hand-off ran out of time")
    return left


def to_connect(deadline: float) -> float:
    """The part of a hand-off's time that connecting and logging in may take."""
    return min(deadline, time.monotonic() + CONNECT_TIMEOUT)


def limit(sock: socket.socket, deadline: float) -> None:
    left = time_left(deadline)
    if abs((sock.gettimeout() or math.inf) - left) > _SLACK:
        sock.settimeout(left)


def send_all(sock: socket.socket, data: bytes | memoryview, deadline: float) -> None:
    rest = memoryview(data)
    while rest:
        limit(sock, deadline)
        rest = rest[sock.send(rest[:_SEND_AT_ONCE]) :]


class Stopwatch:
    def __init__(self) -> None:
        self.timings: dict[str, float] = {}
        self._last = time.monotonic()

    def lap(self, name: str) -> None:
        now = time.monotonic()
        self.timings[name] = round(self.timings.get(name, 0) + now - self._last, 4)
        self._last = now
