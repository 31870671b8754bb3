"""Celery, which finds the task through `app.autodiscover_tasks()`.

A retry's wake-up is a task with a countdown. The sweep needs no beat: each worker queues one when
it connects to the broker, and then every minute.
"""

from typing import Any

from celery import bootsteps, shared_task
from celery.signals import worker_init
from django.utils.module_loading import import_string

from ..logs import run_logged

HAS_SCHEDULE = True
SWEEP_EVERY = 60


@shared_task(name="django_safe_mail.run", ignore_result=True)  # type: ignore[untyped-decorator]
def run(task: str, *arguments: object) -> None:
    import_string(f"django_safe_mail.tasks.{task}")(*arguments)


def enqueue(task: str, *arguments: object, delay: float = 0) -> None:
    run.apply_async((task, *arguments), countdown=delay or None, retry=False)


def runs_inline() -> bool:
    return bool(run.app.conf.task_always_eager)


def database() -> None:
    return None


def _queue_sweep() -> None:
    run_logged("Scheduling the sweep", lambda: enqueue("sweep"))


class _Sweeping(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery starts it on each new connection. A broker that was down has missed wake-ups."""

    requires = ("celery.worker.consumer.tasks:Tasks",)
    _repeating: Any = None

    def start(self, consumer: Any) -> None:
        _queue_sweep()
        self._repeating = consumer.timer.call_repeatedly(SWEEP_EVERY, _queue_sweep)

    def stop(self, consumer: Any) -> None:
        if self._repeating:
            self._repeating.cancel()


@worker_init.connect  # type: ignore[untyped-decorator]
def _add_step(sender: Any, **kwargs: Any) -> None:
    sender.app.steps["consumer"].add(_Sweeping)
