import logging
import traceback

logger = logging.getLogger("django_safe_mail")


def log_failure(doing: str, error: BaseException, level: int = logging.ERROR) -> None:
    """Log an error's type and place. Its text is left out: it may quote an address or a token."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.log(level, "%s failed with %s\n%s", doing, type(error).__name__, frames.rstrip())
