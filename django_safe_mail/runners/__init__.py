"""Thin adapters from a task queue to the worker's loop. `SAFE_MAIL["RUNNER"]` chooses one."""

from functools import cache
from importlib import import_module
from typing import Protocol, cast

from django.apps import apps

from ..conf import get_conf

_MODULES = {"django-q2": "django_q", "celery": "celery", "django.tasks": "tasks"}


class Runner(Protocol):
    """What each adapter module has."""

    HAS_SCHEDULE: bool
    """It runs the sweep by itself. Otherwise each sweep queues the next."""

    def enqueue(self, task: str, *arguments: object, delay: float = 0) -> None:
        """Have a worker call `django_safe_mail.tasks.<task>(*arguments)`."""

    def runs_inline(self) -> bool:
        """Whether a task would run in the caller, and not in a worker."""

    def database(self) -> str | None:
        """The alias that holds the tasks, or None if they go to a broker."""


def runner_name() -> str:
    return get_conf().runner or ("django-q2" if apps.is_installed("django_q") else "none")


def get_runner() -> Runner | None:
    return _adapter(runner_name())


@cache
def _adapter(name: str) -> Runner | None:
    module = _MODULES.get(name)
    return cast("Runner", import_module(f"{__name__}.{module}")) if module else None
