"""One queue with a database, a mail server and processes of its own."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ParamSpec, Self, TypeVar
from unittest import mock
from uuid import uuid4

import django
import environ
import trustme
from django.db.utils import ConnectionHandler

from . import sink

SENDERS = {
    "safe-mail": "qcluster",
    "post-office": "send_queued_mail",
    "mailer": "send_mail",
    "q2-email-backend": "qcluster",
}
_SPAWN = multiprocessing.get_context("spawn")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Site(ExitStack):
    def __init__(self, queue: str = "safe-mail", round_trip: float = 0, **run: Any) -> None:
        """`run` goes to the settings module."""
        super().__init__()
        self._round_trip, self._run = round_trip, run | {"queue": queue}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(TemporaryDirectory()))
            self._run["folder"] = str(self._folder)
            self._run["database"] = stack.enter_context(_new_database(self._folder))
            self._run["port"] = stack.enter_context(self._sink())
            trust = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], f"{self._folder}/ca.pem")
            variables = trust | {"BENCHMARK": json.dumps(self._run), "no_proxy": "127.0.0.1"}
            stack.enter_context(mock.patch.dict(os.environ, variables))
            subprocess.check_call([sys.executable, "-m", "django", "migrate", "-v0"])
            self._application = stack.enter_context(ProcessPoolExecutor(1, _SPAWN, django.setup))
            self.push(stack.pop_all())
        return self

    def call(
        self, job: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Run a function in the process that plays the application."""
        return self._application.submit(job, *args, **kwargs).result()

    def start_sender(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "django", SENDERS[self._run["queue"]]]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0)
        self.callback(kill, process)
        return process

    def arrivals(self, count: int = 0, seconds: float = 300) -> dict[str, float]:
        """When each address got its mail, once `count` have or the time is up."""
        give_up_at, file = time.monotonic() + seconds, self._folder / "arrivals"
        while file.read_bytes().count(b"\n") < count and time.monotonic() < give_up_at:
            time.sleep(0.2)
        lines = file.read_text().split("\n")[:-1]
        found = {address: float(at) for at, address in map(str.split, lines)}
        if len(found) < len(lines):
            raise SystemExit(f"{self._run['queue']} sent a mail twice.")
        return found

    def rate(self, count: int, seconds: float = 15) -> float:
        """Mails a second, from the first arrival to the last."""
        self.arrivals(1)
        times = self.arrivals(count, seconds).values()
        return (len(times) - 1) / (max(times) - min(times))

    @contextmanager
    def _sink(self) -> Iterator[int]:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self._folder / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        certificate.write_to_path(self._folder / "server.pem")
        (self._folder / "arrivals").touch()
        kind = sink.Smtp if self._run.get("via", "smtp") == "smtp" else sink.Api
        with socket.create_server(("127.0.0.1", 0)) as listening:
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            arguments = listening, kind, self._round_trip, self._folder
            server = _SPAWN.Process(target=sink.serve, args=arguments)
            server.start()
            try:
                yield listening.getsockname()[1]
            finally:
                server.kill()


def kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _new_database(folder: Path) -> Iterator[str]:
    server = os.environ.get("DATABASE_URL") or "postgres://postgres@127.0.0.1/postgres"
    if server.startswith("sqlite"):
        yield f"sqlite:///{folder}/db.sqlite3"
        return
    connection = ConnectionHandler({"default": environ.Env.db_url_config(server)})["default"]
    name = f"safe_mail_benchmark_{uuid4().hex[:8]}"
    with connection.temporary_connection() as cursor:
        cursor.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server.rpartition('/')[0]}/{name}"
        finally:
            force = " WITH (FORCE)" if connection.vendor == "postgresql" else ""
            cursor.execute(f"DROP DATABASE {name}{force}")
