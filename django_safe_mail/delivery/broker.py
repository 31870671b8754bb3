"""Handing a task to django-q2 without harm to the caller."""

import logging
import threading
from typing import Any

from django.db import connections
from django_q.brokers.orm import ORM
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task

from ..logs import log_failure

TASK_OPTIONS = {"save": False, "ack_failure": True, "timeout": -1}

_PATIENCE = 0.05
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


def _enqueue(task: str, arguments: tuple[object, ...]) -> None:
    try:
        options = TASK_OPTIONS | {"broker": _OrmBroker(Conf.CLUSTER_NAME) if database() else None}
        async_task(f"django_safe_mail.tasks.{task}", *arguments, q_options=options)
    except Exception as error:
        log_failure("Waking a worker", error, logging.WARNING)


def _enqueue_aside(task: str, arguments: tuple[object, ...]) -> None:
    try:
        _enqueue(task, arguments)
    finally:
        connections.close_all()
        _waiting_for_broker.release()
