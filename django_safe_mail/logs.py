import logging
import traceback
from collections.abc import Callable

logger = logging.getLogger("django_safe_mail")


def log_failure(doing: str, error: BaseException, level: int = logging.ERROR) -> None:
    """Log an error's type and place. Its text is left out: it may quote an address or a token."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.log(level, "%s failed with %s\n%s", doing, type(error).__name__, frames.rstrip())


def run_logged(doing: str, step: Callable[[], object]) -> bool:
    """Returns whether it ran without an error."""
    try:
        step()
    except Exception as error:
        log_failure(doing, error)
        return False
    return True
