import signal
import threading
from types import FrameType
from typing import Any, Self


class DeferredStop:
    """Holds SIGTERM and SIGINT back until the block ends. A second Ctrl-C is not held."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._previous: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return self.signal is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) is not None:  # None: set from C, and not ours to move
                    self._previous[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self.signal is not None:
            signal.raise_signal(self.signal)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if self.signal != signal.SIGTERM:
            self.signal = number
        if number == signal.SIGINT:
            signal.signal(number, self._previous[number])
