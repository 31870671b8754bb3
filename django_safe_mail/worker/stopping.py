import signal
import threading
from types import FrameType
from typing import Any, Self


class Stop:
    """Notes SIGTERM and SIGINT inside its block, so that what is in flight can be recorded.

    With `passes_on`, the signal then has its usual effect. A second Ctrl-C is never held back.
    """

    def __init__(self, *, passes_on: bool = True) -> None:
        self._passes_on = passes_on
        self._signal: int | None = None
        self._previous: dict[int, Any] = {}

    @property
    def is_asked(self) -> bool:
        return self._signal is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) is not None:  # None: set from C, and not ours to move
                    self._previous[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self._signal is not None and self._passes_on:
            signal.raise_signal(self._signal)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if self._signal != signal.SIGTERM:
            self._signal = number
        if number == signal.SIGINT:
            signal.signal(number, self._previous[number])
