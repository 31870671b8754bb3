"""Whether the chosen runner can run. The adapters cannot say: they import their library."""

from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning

from ..conf import read_conf
from . import get_runner, runner_name

_BROKERS = ("orm", "redis", "django_redis", "sqs", "mongo", "iron_mq", "broker_class")
_OTHER_RUNNER = 'Or choose another SAFE_MAIL["RUNNER"].'


def check_runner(**kwargs: Any) -> list[CheckMessage]:
    if read_conf()[1]:
        return []  # the settings have an error of their own
    name = runner_name()
    if hint := _how_to_install(name):
        message = f"The runner {name!r} is not installed."
        return [Error(message, f"{hint} {_OTHER_RUNNER}", id="django_safe_mail.E005")]
    if name == "django-q2" and (message := _broker_problem()):
        hint = 'The simplest is Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 90}.'
        return [Error(message, hint, id="django_safe_mail.E006")]
    if name == "django.tasks" and get_runner() and not _tasks_can_defer():
        message = "The default backend of TASKS cannot defer a task, so it runs no retry or sweep."
        hint = "Run `manage.py reconcile_emails` from cron, or use a backend that can defer."
        return [Warning(message, hint, id="django_safe_mail.W001")]
    return []


def _how_to_install(name: str) -> str:
    if name == "django-q2" and not apps.is_installed("django_q"):
        return 'Add "django_q" to INSTALLED_APPS.'
    if name == "celery" and not find_spec("celery"):
        return "Install Celery."
    if name == "django.tasks" and not find_spec("django.tasks"):
        return "It comes with Django 6.0."
    return ""


def _broker_problem() -> str:
    cluster = getattr(settings, "Q_CLUSTER", {})
    if all(cluster.get(name) in (None, "") for name in _BROKERS) and not cluster.get("sync"):
        return "Q_CLUSTER names no broker."
    if (alias := cluster.get("orm")) and alias not in settings.DATABASES:
        return f"Q_CLUSTER names the unknown database {alias!r}."
    return ""


def _tasks_can_defer() -> bool:
    from .tasks import run

    return bool(run.get_backend().supports_defer)
