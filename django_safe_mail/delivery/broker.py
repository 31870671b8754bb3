"""Handing a task to django-q2 without harm to the caller."""

import logging
import threading
from datetime import timedelta
from typing import Any

from django.db import connections
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task

from ..logs import log_failure
from ..options import without_options

TASK_OPTIONS = {"save": False, "ack_failure": True, "timeout": -1}

_TASKS = "django_safe_mail.tasks."
_PATIENCE = 0.05
_UNANSWERED_AFTER = timedelta(minutes=10)
_DROPPED_AT_ONCE = 10_000
_waiting_for_broker = threading.BoundedSemaphore(16)


class _OrmBroker(ORM):  # type: ignore[misc]
    @staticmethod
    def get_connection(list_key: str | None = None) -> Any:
        # The stock broker closes "old" connections here, and with them the caller's transactions.
        return OrmQ.objects.using(Conf.ORM)


def database() -> str | None:
    """The alias that holds the tasks, if django-q2's own ORM broker is in use."""
    overruled = Conf.BROKER_CLASS or Conf.IRON_MQ or isinstance(Conf.SQS, dict)
    return None if overruled else Conf.ORM


def runs_inline() -> bool:
    return bool(Conf.SYNC)


def enqueue(task: str, *arguments: object) -> None:
    """Never raises, and never waits long."""
    if database() or runs_inline():
        _enqueue(task, arguments)
    elif _waiting_for_broker.acquire(blocking=False):
        # A broker that is down can take seconds to say so, and a request is waiting.
        thread = threading.Thread(target=_enqueue_aside, args=(task, arguments), daemon=True)
        thread.start()
        thread.join(_PATIENCE)


def drop_unanswered() -> None:
    """Where cron does all the work, no cluster ever takes our tasks from the table."""
    if alias := database():
        tasks = OrmQ.objects.using(alias)
        old = tasks.filter(lock__lt=timezone.now() - _UNANSWERED_AFTER).order_by("-pk")
        ours = [task.pk for task in old[:_DROPPED_AT_ONCE] if str(task.func()).startswith(_TASKS)]
        tasks.filter(pk__in=ours).delete()


def _enqueue(task: str, arguments: tuple[object, ...]) -> None:
    try:
        options = TASK_OPTIONS | {"broker": _OrmBroker(Conf.CLUSTER_NAME) if database() else None}
        with without_options():  # in `sync` mode the task runs right here
            async_task(_TASKS + task, *arguments, q_options=options)
    except Exception as error:
        log_failure("Waking a worker", error, logging.WARNING)


def _enqueue_aside(task: str, arguments: tuple[object, ...]) -> None:
    try:
        _enqueue(task, arguments)
    finally:
        connections.close_all()
        _waiting_for_broker.release()
