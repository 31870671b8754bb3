"""A manage.py that takes its settings, and a fault to suffer, from the environment."""

import json
import os
import pkgutil
import signal
import sys
from datetime import timedelta

import django
from django.conf import settings
from django.core.management import execute_from_command_line

from tests import settings as base


def arrange_fault(signal_name, when, path):
    owner_path, _, name = f"django_safe_mail.{path}".rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    original = getattr(owner, name)

    def signal_all():
        """A cluster's other processes die with its worker, as they do with their machine."""
        if signal_name == "SIGKILL":
            os.killpg(0, signal.SIGKILL)
        signal.raise_signal(signal.Signals[signal_name])

    def strike(*args, **kwargs):
        setattr(owner, name, original)
        if when == "before":
            signal_all()
        result = original(*args, **kwargs)
        if when == "after":
            signal_all()
        return result

    setattr(owner, name, strike)


if __name__ == "__main__":
    values = {name: value for name, value in vars(base).items() if name.isupper()}
    values |= {"INSTALLED_APPS": ["django_q", "django_safe_mail"], "ROOT_URLCONF": None}
    settings.configure(**values | json.loads(os.environ["OVERRIDES"]))
    django.setup()
    if fault := json.loads(os.environ["FAULT"]):
        arrange_fault(*fault)
    if seconds := getattr(settings, "TEST_SWEEP_EVERY", None):
        pkgutil.resolve_name("django_safe_mail.recovery.reconcile").SWEEP_EVERY = timedelta(
            seconds=seconds
        )
    if settings.SAFE_MAIL.get("RUNNER") == "celery":
        from tests.support.celery_app import app

        pkgutil.resolve_name("django_safe_mail.runners.celery").SWEEP_EVERY = seconds or 60
    if sys.argv[1] == "celery":
        app.worker_main(sys.argv[2:])
    else:
        execute_from_command_line(sys.argv)
