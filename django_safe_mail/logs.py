import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from types import FunctionType, TracebackType
from typing import Any

logger = logging.getLogger("django_safe_mail")


def log_failure(doing: str, error: BaseException, level: int = logging.ERROR) -> None:
    """Log an error's type and place. Its text and locals may hold an address or a token."""
    report(level, f"{doing} failed with {type(error).__name__}", _stand_in(error))


def report(level: int, text: str, error: Exception | None = None, **facts: Any) -> None:
    """Log it, and see that an ERROR reaches Sentry where the project uses it."""
    log = partial(
        logger.log, level, text, exc_info=error, extra={"safe_mail": facts} if facts else None
    )
    sentry = sys.modules.get("sentry_sdk")
    if level < logging.ERROR or not sentry or not hasattr(sentry, "new_scope"):  # since 2.0
        log()
        return
    with sentry.new_scope() as scope:
        scope.add_event_processor(_without_personal_data)
        if sentry.VERSION.startswith("2."):  # there each ERROR record becomes an event by itself
            log()
            return
        last_event = sentry.last_event_id()
        log()
        if not logger.isEnabledFor(level) or sentry.last_event_id() != last_event:
            return  # the project has silenced the log, or turns its records into events
        if error:
            sentry.capture_exception(error, extras={"message": text})
        else:
            sentry.capture_message(text, "error", extras=facts)


def run_logged(doing: str, step: Callable[[], object]) -> bool:
    """Returns whether it ran without an error."""
    try:
        step()
    except Exception as error:
        log_failure(doing, error)
        return False
    return True


def _without_personal_data(event: dict[str, Any], hint: object) -> dict[str, Any]:
    """Breadcrumbs hold our queries' parameters, and the current stack would bring its locals."""
    return event | {"breadcrumbs": {"values": []}, "threads": {"values": []}}


def _stand_in(error: BaseException) -> Exception:
    """An error of the same name, raised along the same lines, that holds nothing else.

    Sentry and Django's AdminEmailHandler report the locals of each frame in `exc_info`, and the
    errors that it is chained to. So they get new frames, taken from generators that never ran.
    """
    chain = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        real, line = frame.f_code, line or 1
        code = _empty_frame.__code__.replace(
            co_filename=real.co_filename, co_name=real.co_name, co_firstlineno=line
        )
        generator = FunctionType(code, {"__name__": frame.f_globals.get("__name__")})()
        chain = TracebackType(chain, generator.gi_frame, 0, line)
    kind = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})
    stand_in: Exception = kind()
    return stand_in.with_traceback(chain)


def _empty_frame() -> Iterator[None]:
    yield
