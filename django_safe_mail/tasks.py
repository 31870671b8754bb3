"""The django-q2 tasks. Each is only a wake-up call, and each ends within seconds."""

import time
from datetime import UTC, datetime
from functools import partial

from .conf import get_conf
from .delivery import backlog, broker, builders, wake
from .delivery.shift import SLICE, TaskShift
from .lifecycle import clock
from .recovery import alerts, inquiry, retention
from .recovery import sweep as sweeping
from .recovery.reconcile import attempt_step, build_and_deliver


def deliver(transport: str, look_until: float) -> None:
    if broker.runs_inline():  # django-q2's `sync` mode, in which no successor can be woken
        attempt_step("Delivery", partial(build_and_deliver, inline=True))
    elif transport in get_conf().transports:
        attempt_step("Delivery", TaskShift(transport, datetime.fromtimestamp(look_until, UTC)).run)


def build(look_until: float) -> None:
    if broker.runs_inline():
        attempt_step("Building", partial(build_and_deliver, inline=True))
    else:
        attempt_step("Building", partial(_build, look_until))


def inquire(transport: str, look_until: float) -> None:
    def ask() -> None:
        time.sleep(min(1, max(0, look_until - clock.now().timestamp())))
        if inquiry.inquire(get_conf().transports[transport], seconds=SLICE):
            wake.now(("inquire", transport))

    attempt_step("Asking the provider", ask)


def prune(look_until: float) -> None:
    def prune_some() -> None:
        if retention.prune(SLICE):
            wake.now(("prune",))

    attempt_step("Pruning", prune_some)


def sweep() -> None:
    """What the Schedule runs. Slow work goes to tasks of its own."""
    attempt_step("The sweep", sweeping.sweep)
    attempt_step("Waking workers", _wake_all)
    attempt_step("Alerting", alerts.alert_admins)
    prune(0)


def _wake_all() -> None:
    soon = clock.now() + wake.HORIZON
    for name in get_conf().transports:
        if (due_at := backlog.next_due_at(name)) and due_at <= soon:
            wake.now(("deliver", name))
        if inquiry.is_due(name):
            wake.now(("inquire", name))
    if (due_at := builders.next_due_at()) and due_at <= soon:
        wake.now(("build",))


def _build(look_until: float) -> None:
    ends_at, has_relief = time.monotonic() + SLICE, False

    def meanwhile() -> None:
        """A slow builder holds up neither other builders nor, on a lone worker, other mail."""
        nonlocal has_relief
        if not has_relief:
            has_relief = True
            wake.now(("build",))
        TaskShift().run()

    while time.monotonic() < ends_at:
        covered = clock.now().timestamp() >= look_until
        due = builders.due()
        for attempt in due:
            if built := builders.build(attempt, meanwhile):
                wake.for_mail([built.attempt])
            if time.monotonic() > ends_at:
                break
        if not due:
            if covered:
                break
            time.sleep(0.05)
    if due_at := builders.next_due_at():
        wake.at(("build",), due_at)
