"""The steps of a sweep. Tasks, `email_worker` and `reconcile_emails` all run this one list."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from ..conf import get_conf
from ..lifecycle.changes import Observer
from ..logs import run_logged
from ..runners import runner_name
from ..worker.loop import Worker
from . import alerts, provider_checks, retention
from .sweep import sweep

SWEEP_EVERY = timedelta(minutes=1)
ASK_FOR = 30

Step = Callable[[], object]


def steps(
    observe: Observer = lambda changes: None,
    *,
    ask: Callable[[str], object] | None = None,
    deliver: Step | None = None,
    prune: Step | None = None,
) -> dict[str, Step]:
    """By default each is done here and to its end. A caller can do the slow ones its own way."""

    def ask_here(name: str) -> None:
        provider_checks.inquire(get_conf().transports[name], observe, ASK_FOR)

    return {
        "The sweep": partial(sweep, observe),
        **{
            f"Asking the provider of {name!r}": partial(ask or ask_here, name)
            for name in get_conf().transports
        },
        "Alerting": alerts.alert_admins,
        "Delivery": deliver or (lambda: Worker(observe=observe).run()),
        "Pruning": prune or retention.prune,
        "Clearing old wake-ups": _drop_unanswered_wake_ups,
    }


def run(chosen: dict[str, Step]) -> list[str]:
    """Returns the steps that failed. One broken provider or setting keeps no other from running."""
    return [doing for doing, step in chosen.items() if not run_logged(doing, step)]


def _drop_unanswered_wake_ups() -> None:
    if runner_name() == "django-q2":
        from ..runners.django_q import drop_unanswered

        drop_unanswered()
