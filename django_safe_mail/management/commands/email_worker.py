import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand
from django.db import connections

from ...conf import get_conf
from ...logs import run_logged
from ...recovery import provider_checks, reconcile, retention
from ...storage.watchdog import Watchdog
from ...worker.loop import Worker
from ...worker.stopping import Stop

_ASK_EVERY = 2


class Command(BaseCommand):
    help = "Delivers mail and runs the sweep until it is stopped. It needs no broker."

    def handle(self, *, verbosity: int, **options: Any) -> None:
        stop, ended = Stop(passes_on=False), threading.Event()
        sweeper = threading.Thread(target=_sweep, args=(stop, ended), daemon=True)
        if verbosity:
            self.stdout.write(f"Delivering mail on: {', '.join(get_conf().transports)}.")
            self.stdout.flush()
        sweeper.start()
        try:
            Worker().run(forever=True, stop=stop)
        finally:
            ended.set()
            sweeper.join()  # it may have a replay to record


def _sweep(stop: Stop, ended: threading.Event) -> None:
    """In a thread of its own, since a look-up or an alert can take long."""

    def ask(name: str) -> None:
        provider_checks.inquire(get_conf().transports[name], seconds=reconcile.ASK_FOR, stop=stop)

    def prune() -> None:
        while not ended.is_set() and retention.prune(seconds=1):
            pass

    def watched(execute: Any, *arguments: Any) -> Any:
        with watchdog.armed(reconcile.SWEEP_EVERY.total_seconds()):
            return execute(*arguments)

    with Watchdog() as watchdog, ExitStack() as stack:
        for connection in connections.all():
            stack.enter_context(connection.execute_wrapper(watched))
        while not ended.is_set():
            for doing, step in reconcile.steps(ask=ask, deliver=lambda: None, prune=prune).items():
                if not ended.is_set():  # in an outage, each step may wait for a connection
                    run_logged(doing, step)
            next_sweep = time.monotonic() + reconcile.SWEEP_EVERY.total_seconds()
            if not run_logged(
                "Asking the providers", partial(_keep_asking, ask, ended, next_sweep)
            ):
                ended.wait(next_sweep - time.monotonic())
            connections.close_all()


def _keep_asking(ask: Callable[[str], None], ended: threading.Event, until: float) -> None:
    """Between sweeps too, since a hold for lost answers may be waiting for the evidence."""
    while not ended.wait(_ASK_EVERY) and time.monotonic() < until:
        for name in get_conf().transports:
            ask(name)
