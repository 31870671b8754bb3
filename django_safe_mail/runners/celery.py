"""Celery, which finds the task through `app.autodiscover_tasks()`.

A retry's wake-up is a task with a countdown. So is the sweep, which needs no beat: a worker that
starts queues one, and each queues the next.
"""

from typing import Any

from celery import shared_task
from celery.signals import worker_ready
from django.db import connections
from django.utils.module_loading import import_string

HAS_SCHEDULE = False


@shared_task(name="django_safe_mail.run", ignore_result=True)  # type: ignore[untyped-decorator]
def run(task: str, *arguments: object) -> None:
    import_string(f"django_safe_mail.tasks.{task}")(*arguments)


def enqueue(task: str, *arguments: object, delay: float = 0) -> None:
    run.apply_async((task, *arguments), countdown=delay or None, retry=False)


def runs_inline() -> bool:
    return bool(run.app.conf.task_always_eager)


def database() -> None:
    return None


@worker_ready.connect  # type: ignore[untyped-decorator]
def _start_sweeping(**kwargs: Any) -> None:
    enqueue("sweep")
    connections.close_all()
