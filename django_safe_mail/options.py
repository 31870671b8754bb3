"""`mail_options()`: what the caller says about the mail that a block of code sends."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

from asgiref.sync import iscoroutinefunction
from django.conf import settings
from django.db.models import Model
from django.utils import timezone

from . import values
from .conf import get_conf

if TYPE_CHECKING:
    from .models import EmailAttempt


class OptionArguments(TypedDict, total=False):
    key: object
    purpose: str | None
    about: Model | None
    send_at: datetime | None
    expires_after: float | timedelta | None
    priority: int | None
    transport: str | None
    using: str | None


@dataclass(frozen=True)
class Options:
    key: str | None = None
    purpose: str | None = None
    about: Model | None = None
    send_at: datetime | None = None
    expires_after: timedelta | None = None
    priority: int | None = None
    transport: str | None = None
    using: str | None = None


@dataclass
class Block:
    """What one `mail_options()` block, and the blocks inside it, put in the outbox."""

    options: Options = field(default_factory=Options)
    outer: Block | None = None
    queued: list[EmailAttempt] = field(default_factory=list)
    suppressed: list[EmailAttempt] = field(default_factory=list)
    content_by_key: dict[str, str] = field(default_factory=dict, repr=False)
    is_visible: bool = field(default=True, repr=False)
    """False outside any `mail_options()`, where nobody could read the lists."""

    def report(self, queued: list[EmailAttempt], suppressed: list[EmailAttempt]) -> None:
        self.queued += queued
        self.suppressed += suppressed
        if self.outer:
            self.outer.report(queued, suppressed)


_current: ContextVar[Block | None] = ContextVar("safe_mail_options", default=None)


def current_block() -> Block:
    return _current.get() or Block(is_visible=False)


@contextmanager
def without_options() -> Iterator[None]:
    """For code that merely runs during a caller's block, and whose mail is its own."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


class mail_options:
    """Apply options to all mail sent in the block. `None` clears an outer block's option."""

    def __init__(self, **arguments: Unpack[OptionArguments]) -> None:
        self._arguments = arguments

    def __enter__(self) -> Block:
        outer = current_block()
        given = {name: read_option(name, value) for name, value in self._arguments.items()}
        block = Block(replace(outer.options, **given), _current.get())
        if "key" not in given:
            block.content_by_key = outer.content_by_key
        _current.set(block)
        return block

    def __exit__(self, *exception: object) -> None:
        _current.set(current_block().outer)

    def __call__[Function: Callable[..., Any]](self, function: Function) -> Function:
        """As a decorator, it gives each call a block of its own."""

        def call(*args: Any, **kwargs: Any) -> Any:
            with mail_options(**self._arguments):
                return function(*args, **kwargs)

        async def call_and_await(*args: Any, **kwargs: Any) -> Any:
            with mail_options(**self._arguments):
                return await function(*args, **kwargs)

        wrapper = call_and_await if iscoroutinefunction(function) else call
        return cast("Function", wraps(function)(wrapper))


def read_option(name: str, value: object) -> Any:
    if name not in _READERS:
        raise TypeError(f"{name!r} is not a mail option. {values.suggest(name, _READERS)}")
    try:
        return None if value is None else _READERS[name](value)
    except ValueError as error:
        raise ValueError(f"The mail option {name!r} {error}") from None


def _among(word: str, known: Collection[str]) -> str:
    if word not in known:
        raise ValueError(f"names {word!r}, which is not in settings. {values.suggest(word, known)}")
    return word


def _saved_instance(value: object) -> Model:
    if not isinstance(value, Model) or value.pk is None:
        raise ValueError("must be a saved model instance")
    return value


def _aware(value: object) -> datetime:
    if not isinstance(value, datetime) or not 1970 < value.year < 9000:
        raise ValueError("must be a datetime between the years 1971 and 8999")
    # In UTC, since adding to a local time goes wrong across a clock change.
    return (timezone.make_aware(value) if timezone.is_naive(value) else value).astimezone(UTC)


_READERS: dict[str, Callable[[object], Any]] = {
    "key": values.key,
    "purpose": lambda value: _among(values.name(value), get_conf().purposes),
    "about": _saved_instance,
    "send_at": _aware,
    "expires_after": values.positive_duration,
    "priority": values.priority,
    "transport": lambda value: _among(values.name(value), get_conf().transports),
    "using": lambda value: _among(values.text(value), settings.DATABASES),
}
