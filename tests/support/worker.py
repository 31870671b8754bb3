"""A manage.py that takes its settings, and a fault to suffer, from the environment."""

import json
import os
import pkgutil
import signal
import sys

import django
from django.conf import settings
from django.core.management import execute_from_command_line

from tests import settings as base


def arrange_fault(signal_name, when, path):
    owner_path, _, name = f"django_safe_mail.{path}".rpartition(".")
    owner = pkgutil.resolve_name(owner_path)
    original = getattr(owner, name)

    def strike(*args, **kwargs):
        setattr(owner, name, original)
        if when == "before":
            signal.raise_signal(signal.Signals[signal_name])
        result = original(*args, **kwargs)
        if when == "after":
            signal.raise_signal(signal.Signals[signal_name])
        return result

    setattr(owner, name, strike)


if __name__ == "__main__":
    values = {name: value for name, value in vars(base).items() if name.isupper()}
    values |= {"INSTALLED_APPS": ["django_q", "django_safe_mail"], "ROOT_URLCONF": None}
    settings.configure(**values | json.loads(os.environ["OVERRIDES"]))
    django.setup()
    if fault := json.loads(os.environ["FAULT"]):
        arrange_fault(*fault)
    execute_from_command_line(sys.argv)
