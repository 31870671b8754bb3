"""Real worker processes on the test's own database."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.test import override_settings

from django_safe_mail.testing.outbox import outbox_as_backend

ROOT = Path(__file__).parents[2]


class Project(ExitStack):
    def __init__(self, server, folder):
        super().__init__()
        self.server, self.folder = server, folder
        self.transport = {"TIMEOUT": 20}
        self.safe_mail = {"RETRY_DELAYS": [0.1] * 5}
        self.cluster = settings.Q_CLUSTER | {"workers": 2, "poll": 0.05}
        self.database = None
        self.settings = {}

    def __enter__(self):
        self.enter_context(self.server)
        self.enter_context(override_settings(**outbox_as_backend()))
        self._log = self.enter_context((self.folder / "log").open("a"))
        self.callback(lambda: print(self.log))  # pytest shows it if the test fails
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self, *command, fault=None):
        """`fault` is a signal, "before" or "after", and the function at which it strikes."""
        transports = {"default": self.server.transport() | self.transport}
        overrides = outbox_as_backend() | {
            "DATABASES": {"default": self.database or connection.settings_dict},
            "SAFE_MAIL": {"TRANSPORTS": transports} | self.safe_mail,
            "Q_CLUSTER": self.cluster,
        }
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.worker", *command],
            env=os.environ
            | {"OVERRIDES": json.dumps(overrides | self.settings), "FAULT": json.dumps(fault)},
            cwd=ROOT,
            stdout=self._log,
            stderr=self._log,
            process_group=0,
        )
        self.callback(kill, process)
        return process

    def run(self, *command, fault=None):
        return self.start(*command, fault=fault).wait(90)


def kill(process):
    """End a process that `Project` started, and its children."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
