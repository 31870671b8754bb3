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
_MOST_INLINE = 1000  # each look names all of their ids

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
    only = Q(pk__in=ids[:_MOST_INLINE])
    run_logged("Delivery", lambda: Worker(inline=True, only=only).run(time.monotonic() + SLICE))


def _slice(meant_for: float) -> float:
    """Counted from the wake-up, so that old ones, already fetched, cannot prolong a stop."""
    return min(SLICE, max(_LEAST_SLICE, meant_for + SLICE - clock.seconds()))


def _wait_until(moment: float) -> None:
    time.sleep(min(_LEAST_SLICE, max(0, moment - clock.seconds())))


def _deliver(name: str, meant_for: float) -> None:
    ends_at, call = time.monotonic() + _slice(meant_for), ("deliver", name)
    if _is_superseded(call, meant_for):
        return
    wanted = min(datetime.fromtimestamp(meant_for, UTC), clock.now() + timedelta(seconds=LINGER))
    if wanted > clock.now():  # whoever holds the lease, this task or another, must stay until then
        transport_state.update(
            name, lambda state: {"wanted_until": max(state.wanted_until or wanted, wanted)}
        )
    worker = Worker([name], builds=False, call_for_help=partial(wake.at, call))
    (transport,) = worker.transports
    if not transport.take_lease():
        return
    worker.run(ends_at, keep_one=True)
    if time.monotonic() >= ends_at:
        _queue(call, clock.now())
    elif transport.next_at:
        _queue(call, transport.next_at)


def _build(meant_for: float) -> None:
    def wake_deliverers(changes: list[Change]) -> None:
        wake.for_mail(change.attempt for change in changes if change.after == State.QUEUED)

    ends_at = time.monotonic() + _slice(meant_for)
    if _is_superseded(("build",), meant_for):
        return
    is_early = meant_for > clock.seconds()
    worker = Worker([], observe=wake_deliverers)
    worker.run(ends_at)
    if is_early:
        _wait_until(meant_for)
        worker.run(ends_at)
    # Mail that is due already, with time to spare, is another task's: it holds the lease.
    if (due_at := builders.next_due_at()) and (due_at > clock.now() or time.monotonic() >= ends_at):
        _queue(("build",), due_at)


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
    """Any task queues the next sweep if none is queued, so that a lost one comes back."""
    if (runner := get_runner()) and not runner.HAS_SCHEDULE:
        run_logged(
            "Scheduling the sweep",
            lambda: _queue(("sweep",), clock.now() + reconcile.SWEEP_EVERY, this_sweep),
        )


def _queue(call: wake.Call, when: datetime, answered: float = 0) -> None:
    """Queue a successor, unless one is queued that comes no later, or they would multiply.

    One that was queued for no later than `answered` does not count.
    """
    now = clock.now()
    if (when := max(when, now)) > now + wake.HORIZON:
        return
    is_needed = False

    def edit(state: TransportState) -> dict[str, object]:
        nonlocal is_needed
        queued = state.wake_ups.get(call[0], 0)
        is_needed = not max(now.timestamp(), answered) < queued <= when.timestamp()
        return {"wake_ups": state.wake_ups | {call[0]: when.timestamp()}} if is_needed else {}

    transport_state.update(_transport_of(call), edit)
    if is_needed:
        wake.at(call, when)


def _is_superseded(call: wake.Call, meant_for: float) -> bool:
    """After a mailing, a lone worker would give each old wake-up a slice before any other task."""
    queued: float = transport_state.read(_transport_of(call)).wake_ups.get(call[0], 0)
    return meant_for < queued <= clock.seconds()


def _transport_of(call: wake.Call) -> str:
    return call[1] if call[1:] else DEFAULT_TRANSPORT
