"""All of the outbox's work, in this process and without a cluster."""

from collections.abc import Callable
from functools import partial

from django.db import connections

from ..conf import get_conf
from ..delivery import broker, builders
from ..delivery.lane import Observer
from ..delivery.shift import LINGER, Shift
from ..logs import log_failure
from . import alerts, inquiry, retention
from .sweep import sweep


def attempt_step(doing: str, step: Callable[[], object]) -> bool:
    """One broken provider or setting must not keep the other steps from running."""
    try:
        step()
    except Exception as error:
        log_failure(doing, error)
        return False
    return True


def steps(observe: Observer, *, inline: bool = False) -> dict[str, Callable[[], object]]:
    found: dict[str, Callable[[], object]] = {"The sweep": partial(sweep, observe)}
    for name, conf in get_conf().transports.items():
        found[f"Asking the provider of {name!r}"] = partial(inquiry.inquire, conf, observe, 30)
    return found | {
        "Alerting": alerts.alert_admins,
        "Delivery": partial(build_and_deliver, observe, inline=inline),
        "Pruning": retention.prune,
        "Clearing old wake-ups": broker.drop_unanswered,
    }


def build_and_deliver(observe: Observer = lambda changes: None, *, inline: bool = False) -> None:
    """With `inline`, builders run in this thread, and mail that is nearly due is not awaited."""
    # Another thread would not see the rows of a TestCase.
    inline = inline or any(c.in_atomic_block for c in connections.all(initialized_only=True))

    def deliver() -> None:
        Shift(observe, linger=0 if inline else LINGER).run()

    deliver()
    while due := builders.due():
        built = [builders.build(attempt, None if inline else deliver) for attempt in due]
        if not any(built):
            break
        observe([*filter(None, built)])
        deliver()
