"""What `send_later()` stores until the message exists."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta, tzinfo
from typing import Any, NamedTuple, Self

from django.utils import timezone, translation
from django.utils.module_loading import import_string

from .. import values
from ..tracing import continued_trace, current_trace


class BuilderCall(NamedTuple):
    builder: str
    arguments: list[Any]
    language: str | None
    time_zone: str | float
    """Its name, or minutes east of UTC."""
    trace: dict[str, str]

    @classmethod
    def capture(cls, builder: Callable[..., Any] | str, arguments: tuple[Any, ...]) -> Self:
        try:
            plain = json.loads(json.dumps(arguments, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"A builder's arguments must be JSON. {error}. Pass a primary key or str(value)."
            ) from None
        zone = timezone.get_current_timezone()
        offset = datetime.now(zone).utcoffset() or timedelta()
        name = getattr(zone, "key", None) or offset.total_seconds() / 60
        return cls(_path_of(builder), plain, translation.get_language(), name, current_trace())

    def pack(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls(**json.loads(packed))

    @contextmanager
    def built(self) -> Iterator[Any]:
        """The builder's result. The caller's language and time zone hold for the whole block."""
        zone: str | tzinfo = (
            self.time_zone
            if isinstance(self.time_zone, str)
            else timezone.get_fixed_timezone(timedelta(minutes=self.time_zone))
        )
        with (
            translation.override(self.language),
            timezone.override(zone),
            continued_trace(self.trace),
        ):
            yield import_string(self.builder)(*self.arguments)


def _path_of(builder: Callable[..., Any] | str) -> str:
    module, name = getattr(builder, "__module__", ""), getattr(builder, "__qualname__", builder)
    path = builder.strip() if isinstance(builder, str) else f"{module}.{name}"
    try:
        found = values.function(path)
    except ValueError:
        found = None
    if found is None or path.startswith("__main__.") or builder not in (found, str(builder)):
        raise ValueError(f"The builder {path!r} is not a function that a worker can import.")
    return path
