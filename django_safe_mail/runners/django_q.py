"""django-q2. A Schedule, which `migrate` makes, runs the sweep each minute.

It has no precise delay, so a timer in the worker queues the wake-up for a retry. If that process
ends first, the sweep stands in.
"""

import os
import threading
from datetime import timedelta
from typing import Any

from django.db import connections, router
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ, Schedule
from django_q.tasks import async_task

from ..django_internals import connection_pools
from ..logs import run_logged

HAS_SCHEDULE = True

_TASKS = "django_safe_mail.tasks."
_OPTIONS = {"save": False, "ack_failure": True, "timeout": -1}
_UNANSWERED_AFTER = timedelta(minutes=10)
_DROPPED_AT_ONCE = 10_000

_parents_pools: list[object] = []


class _OrmBroker(ORM):  # type: ignore[misc]
    @staticmethod
    def get_connection(list_key: str | None = None) -> Any:
        # The stock broker closes "old" connections here, and with them the caller's transactions.
        return OrmQ.objects.using(Conf.ORM)


def enqueue(task: str, *arguments: object, delay: float = 0) -> None:
    if delay:
        timer = threading.Timer(delay, _enqueue_from_timer, (task, *arguments))
        timer.daemon = True
        timer.start()
    else:
        broker = _OrmBroker(Conf.CLUSTER_NAME) if database() else None
        async_task(_TASKS + task, *arguments, q_options=_OPTIONS | {"broker": broker})


def _enqueue_from_timer(task: str, *arguments: object) -> None:
    run_logged("Waking a worker", lambda: enqueue(task, *arguments))
    connections.close_all()


def runs_inline() -> bool:
    return bool(Conf.SYNC)


def database() -> str | None:
    overruled = Conf.BROKER_CLASS or Conf.IRON_MQ or isinstance(Conf.SQS, dict)
    return None if overruled else Conf.ORM


def schedule_sweep(using: str, *, wanted: bool) -> None:
    if using != router.db_for_write(Schedule):
        return
    if Schedule._meta.db_table not in connections[using].introspection.table_names():
        return  # only some apps were migrated
    ours = Schedule.objects.using(using).filter(func=_TASKS + "sweep")
    # A cluster with a `cluster_name` of its own runs only the schedules that name it.
    cluster = None if Conf.CLUSTER_NAME == Conf.PREFIX else Conf.CLUSTER_NAME
    if not wanted:
        ours.delete()
    elif not ours.update(cluster=cluster):
        ours.create(
            name="django-safe-mail sweep",
            func=_TASKS + "sweep",
            kwargs=repr({"q_options": _OPTIONS}),
            schedule_type=Schedule.MINUTES,
            minutes=1,
            cluster=cluster,
        )


def drop_unanswered() -> None:
    """Where cron or `email_worker` does all the work, no cluster takes our tasks from the table."""
    if alias := database():
        tasks = OrmQ.objects.using(alias)
        old = tasks.filter(lock__lt=timezone.now() - _UNANSWERED_AFTER).order_by("-pk")
        ours = [task.pk for task in old[:_DROPPED_AT_ONCE] if str(task.func()).startswith(_TASKS)]
        tasks.filter(pk__in=ours).delete()


def _leave_pools_to_parent() -> None:
    """A cluster forks its processes, which would all talk over the same pooled connections."""
    for connection in connections.all():
        pools = connection_pools(connection)
        _parents_pools.extend(pools.values())  # kept, since collecting one would close its sockets
        pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pools_to_parent)
