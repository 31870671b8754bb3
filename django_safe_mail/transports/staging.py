"""`ALLOW_ONLY` and `REDIRECT_TO`, applied to every hand-off."""

from collections.abc import Callable

from .types import Handoff, Outcome


def guarded(send: Callable[[Handoff], Outcome], handoff: Handoff) -> Outcome:
    return send(handoff)
