"""django.tasks, on Django 6, with the default backend and queue.

A retry's wake-up is a task with `run_after`. So is the sweep: any of our tasks queues one if none
is queued, and each queues the next. With a backend that cannot defer, cron has to do both.
"""

from datetime import timedelta

from django.db import router
from django.tasks import task as register  # type: ignore[import-not-found,unused-ignore]
from django.tasks.backends.immediate import (  # type: ignore[import-not-found,unused-ignore]
    ImmediateBackend,
)
from django.utils import timezone
from django.utils.module_loading import import_string

from ..models import EmailAttempt

HAS_SCHEDULE = False


@register  # type: ignore[untyped-decorator,unused-ignore]
def run(task: str, *arguments: object) -> None:
    import_string(f"django_safe_mail.tasks.{task}")(*arguments)


def enqueue(task: str, *arguments: object, delay: float = 0) -> None:
    if not delay:
        run.enqueue(task, *arguments)
    elif run.get_backend().supports_defer:
        run.using(run_after=timezone.now() + timedelta(seconds=delay)).enqueue(task, *arguments)


def runs_inline() -> bool:
    return isinstance(run.get_backend(), ImmediateBackend)


def database() -> str:
    """A backend does not say where it keeps tasks. The usual ones use the project's database."""
    return router.db_for_write(EmailAttempt)
