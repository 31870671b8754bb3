"""What a runner's tasks do. Each is only a wake-up call, and each claims for seconds.

Their names and arguments lie in users' brokers and schedules.
"""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from uuid import UUID

from django.db.models import Q

from .conf import DEFAULT_TRANSPORT, get_conf
from .lifecycle.changes import Change
from .logs import run_logged
from .models import State, TransportState
from .recovery import provider_checks, reconcile, retention
from .runners import get_runner, wake
from .storage import clock
from .worker import builders, due, transport_state
from .worker.loop import LINGER, Worker

SLICE = 5.0
"""Seconds for which a task claims. A runner does not tell its workers that it is stopping."""
_LEAST_SLICE = 1.0

get_runner()  # Celery imports this module to discover tasks, and the adapter registers them


def deliver(transport: str, meant_for: float) -> None:
    if transport in get_conf().transports:
        run_logged("Delivery", partial(_deliver, transport, meant_for))
    _keep_sweeping()


def build(meant_for: float) -> None:
    run_logged("Building", partial(_build, meant_for))
    _keep_sweeping()


def inquire(transport: str, meant_for: float) -> None:
    def ask() -> None:
        _wait_until(meant_for)
        if provider_checks.inquire(get_conf().transports[transport], seconds=_slice(meant_for)):
            wake.at(("inquire", transport))
        _wake_deliverer(transport)  # evidence may have ended a hold

    run_logged("Asking the provider", ask)


def prune(meant_for: float) -> None:
    def prune_some() -> None:
        if retention.prune(_slice(meant_for)):
            wake.at(("prune",))

    run_logged("Pruning", prune_some)


def sweep(meant_for: float = 0) -> None:
    """Slow steps go to tasks of their own."""
    _keep_sweeping(meant_for)
    reconcile.run(
        reconcile.steps(ask=_wake_inquirer, deliver=_wake_all, prune=lambda: prune(clock.seconds()))
    )


def send_inline(ids: list[UUID]) -> None:
    """Under an eager runner, a request sends its own mail and nobody else's."""
    only = Q(pk__in=ids[: 10 * due.ROWS_AHEAD])
    run_logged("Delivery", lambda: Worker(inline=True, only=only).run(time.monotonic() + SLICE))


def _slice(meant_for: float) -> float:
    """Counted from the wake-up, so that old ones, already fetched, cannot prolong a stop."""
    return min(SLICE, max(_LEAST_SLICE, meant_for + SLICE - clock.seconds()))


def _wait_until(moment: float) -> None:
    time.sleep(min(_LEAST_SLICE, max(0, moment - clock.seconds())))


def _deliver(name: str, meant_for: float) -> None:
    ends_at, call = time.monotonic() + _slice(meant_for), ("deliver", name)
    wanted = min(datetime.fromtimestamp(meant_for, UTC), clock.now() + timedelta(seconds=LINGER))
    if wanted > clock.now():  # whoever holds the lease, this task or another, must stay until then
        transport_state.update(
            name, lambda s: {"wanted_until": max(s.wanted_until or wanted, wanted)}
        )
    worker = Worker([name], builds=False, on_hand_over=partial(wake.at, call))
    (transport,) = worker.transports
    transport.routes[0].state = transport.lease.take(worker_seen_at=clock.now())
    if not transport.lease.is_held:
        return
    worker.run(ends_at, keep_one=True)
    if time.monotonic() >= ends_at and not transport.routes[0].state.paused:
        wake.at(call)
    elif transport.next_at:
        wake.at(call, transport.next_at)


def _build(meant_for: float) -> None:
    def wake_deliverers(changes: list[Change]) -> None:
        wake.for_mail(change.attempt for change in changes if change.after == State.QUEUED)

    ends_at = time.monotonic() + _slice(meant_for)
    worker = Worker([], observe=wake_deliverers)
    worker.run(ends_at)
    if meant_for > clock.seconds():
        _wait_until(meant_for)
        worker.run(ends_at)
    # Mail that is due already, with time to spare, is another task's: it holds the lease.
    if (due_at := builders.next_due_at()) and (due_at > clock.now() or time.monotonic() >= ends_at):
        wake.at(("build",), due_at)


def _wake_inquirer(transport: str) -> None:
    if provider_checks.is_due(transport):
        wake.at(("inquire", transport))


def _wake_deliverer(transport: str) -> None:
    if (due_at := due.next_due_at(transport)) and due_at <= clock.now() + wake.HORIZON:
        wake.at(("deliver", transport))


def _wake_all() -> None:
    for name in get_conf().transports:
        _wake_deliverer(name)
    if (due_at := builders.next_due_at()) and due_at <= clock.now() + wake.HORIZON:
        wake.at(("build",))


def _keep_sweeping(this_sweep: float = 0) -> None:
    """Queue the next sweep unless one is queued, so doubled ones merge and a lost one returns."""
    if (runner := get_runner()) is None or runner.HAS_SCHEDULE:
        return

    def queue_next() -> None:
        next_at = clock.now() + reconcile.SWEEP_EVERY
        passed = datetime.fromtimestamp(max(this_sweep + 0.001, clock.seconds()), UTC)

        def edit(state: TransportState) -> dict[str, datetime]:
            is_queued = state.next_sweep_at and state.next_sweep_at > passed
            return {} if is_queued else {"next_sweep_at": next_at}

        if transport_state.update(DEFAULT_TRANSPORT, edit).next_sweep_at == next_at:
            wake.at(("sweep",), next_at)

    run_logged("Scheduling the sweep", queue_next)
