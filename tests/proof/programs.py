"""What servers of a test's own need from the machine."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest


def find_program(name, *more_folders):
    folders = os.pathsep.join([*os.get_exec_path(), *more_folders])
    return shutil.which(name, path=folders) or pytest.fail(f"{name} is not installed.")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def open_folder():
    """Unlike `tmp_path`, one that a server can still enter after it has dropped root."""
    with tempfile.TemporaryDirectory(prefix="safe-mail-") as name:
        os.chmod(name, 0o755)
        yield Path(name)
