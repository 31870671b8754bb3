"""What the log says when a hold begins and ends."""

from .logs import logger
from .models.breaker import Breaker


def log_hold_changes(transport: str, before: dict[str, Breaker], after: dict[str, Breaker]) -> None:
    """Called once for each write of a transport's breakers, by the worker that made it."""
    for sender in before.keys() | after.keys():
        was_held, is_held = (sender in known and known[sender].holds for known in (before, after))
        if is_held and not was_held:
            logger.warning("Mail on the transport %r is held.", transport)
        elif was_held and not is_held:
            logger.warning("Mail on the transport %r goes again.", transport)
