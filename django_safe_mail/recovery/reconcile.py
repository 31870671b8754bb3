"""All of the outbox's work, in this process and without a cluster."""

from collections.abc import Callable
from functools import partial

from ..conf import get_conf
from ..delivery import builders
from ..delivery.lane import Observer
from ..delivery.shift import Shift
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


def reconcile(observe: Observer) -> list[str]:
    """Returns the steps that failed."""

    def deliver() -> None:
        Shift(observe).run()

    def build() -> None:
        while due := builders.due():
            built = [builders.build(attempt, meanwhile=deliver) for attempt in due]
            observe([*filter(None, built)])
            if not any(built):
                break
            deliver()

    steps: dict[str, Callable[[], object]] = {"The sweep": partial(sweep, observe)}
    for name, conf in get_conf().transports.items():
        steps[f"Asking the provider of {name!r}"] = partial(inquiry.inquire, conf, observe, 30)
    steps |= {"Alerting": alerts.alert_admins, "Delivery": deliver, "Building": build}
    steps["Pruning"] = retention.prune
    return [doing for doing, step in steps.items() if not attempt_step(doing, step)]
