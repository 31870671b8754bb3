"""Runs the site with a real cluster and flaky loopback servers: python -m example_project.demo"""

import argparse
import io
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import django
from django.contrib.auth import get_user_model
from django.core.management import call_command

_MANAGE = [sys.executable, str(Path(__file__).with_name("manage.py"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exit", action="store_true", help="stop after the table")
    serves = not parser.parse_args().exit
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _set_up(stack.enter_context(TemporaryDirectory()))
        from . import inbox, story  # they need the models, and so come after the set-up

        smtp, api = stack.enter_context(inbox.smtp), stack.enter_context(inbox.api)
        os.environ.update(
            EMAIL_HOST="127.0.0.1", EMAIL_PORT=str(smtp.port), GATEWAY_URL=f"{api.url}send"
        )
        print("Starting qcluster, and making bookings...", flush=True)
        stack.enter_context(_running("qcluster"))
        story.play(smtp, api, lambda: subprocess.check_call([*_MANAGE, "reconcile_emails", "-v0"]))
        if serves:
            _serve(story.STAFF)


def _set_up(folder: str) -> None:
    os.environ.update(
        DJANGO_SETTINGS_MODULE="example_project.settings",
        DATABASE_URL=f"sqlite:///{folder}/demo.sqlite3",
        SECRET_KEY=secrets.token_hex(),
        DEBUG="true",
        ROOT_URLCONF="example_project.inbox",
    )
    django.setup()
    call_command("migrate", verbosity=0)


def _serve(staff_address: str) -> None:
    password = secrets.token_hex(6)
    get_user_model().objects.create_superuser("admin", staff_address, password)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    print(f"\nSite    http://{address}/")
    print(f"Inbox   http://{address}/inbox/")
    print(f"Outbox  http://{address}/admin/django_safe_mail/emailattempt/")
    print(f"Login   admin / {password}\n\nCtrl-C stops it all.", flush=True)
    # In this process, which holds the servers that the inbox page shows.
    call_command("runserver", address, use_reloader=False, stdout=io.StringIO())


@contextmanager
def _running(*command: str) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen([*_MANAGE, *command], stdout=subprocess.DEVNULL, process_group=0)
    try:
        yield process
    finally:
        # The database is about to be deleted, so a clean stop would save nothing.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


if __name__ == "__main__":
    main()
