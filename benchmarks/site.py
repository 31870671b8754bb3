"""One queue with a database, a mail server and processes of its own."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self
from unittest import mock
from uuid import uuid4

import django
import environ
import trustme
from django.core.management import call_command
from django.db.utils import ConnectionHandler

from . import sink

SENDERS = {
    "safe-mail": "qcluster",
    "post-office": "send_queued_mail",
    "mailer": "send_mail",
    "q2-email-backend": "qcluster",
}
_SCALE = float(os.environ.get("BENCHMARK_SCALE", "1"))
_SPAWN = multiprocessing.get_context("spawn")


def scaled(count: int) -> int:
    return max(2, round(count * _SCALE))


class Site(ExitStack):
    def __init__(
        self,
        queue: str = "safe-mail",
        round_trip: float = 0,
        fault: sink.Fault | None = None,
        **run: Any,
    ) -> None:
        """`run` goes to the settings module. With `fallback`, there is a second, sound server."""
        super().__init__()
        self.queue, self._round_trip, self._fault = queue, round_trip, fault
        self._run = run | {"queue": queue}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(TemporaryDirectory()))
            self._make_certificates()
            (self._folder / "arrivals").touch()
            self._run["folder"] = str(self._folder)
            self._run["database"] = stack.enter_context(_new_database(self._folder))
            self._run["port"] = stack.enter_context(self._sink(self._fault))
            if self._run.get("fallback"):
                self._run["fallback_port"] = stack.enter_context(self._sink(None))
            trust = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"], f"{self._folder}/ca.pem")
            variables = trust | {"BENCHMARK": json.dumps(self._run), "no_proxy": "127.0.0.1"}
            stack.enter_context(mock.patch.dict(os.environ, variables))
            self._application = stack.enter_context(ProcessPoolExecutor(1, _SPAWN, django.setup))
            self.call(call_command, "migrate", verbosity=0)
            self.push(stack.pop_all())
        return self

    def call[**Arguments, Result](
        self, job: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Run a function in the process that plays the application."""
        return self._application.submit(job, *args, **kwargs).result()

    def start(self, module: str, *arguments: str) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", module, *arguments]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0)
        self.callback(kill, process)
        return process

    def start_sender(self) -> subprocess.Popen[bytes]:
        return self.start("django", SENDERS[self.queue])

    def mend(self) -> None:
        """End the server's fault."""
        (self._folder / "mended").touch()

    def copies(self) -> Counter[str]:
        """How often each address got its mail."""
        return Counter(address for _, address in self._record())

    def arrivals(self, count: int = 0, seconds: float = 120) -> dict[str, float]:
        """When each address got its mail, once `count` have or the time is up."""
        give_up_at, file = time.monotonic() + seconds, self._folder / "arrivals"
        while file.read_bytes().count(b"\n") < count and time.monotonic() < give_up_at:
            time.sleep(0.2)
        record = self._record()
        if len(found := {address: float(at) for at, address in record}) < len(record):
            raise SystemExit(f"{self.queue} sent a mail twice.")
        return found

    def all_arrivals(self, count: int) -> dict[str, float]:
        if len(found := self.arrivals(count)) < count:
            raise SystemExit(f"{self.queue} sent only {len(found)} of {count} mails.")
        return found

    def forget_arrivals(self) -> None:
        os.truncate(self._folder / "arrivals", 0)

    def rate(self, count: int, seconds: float = 6) -> float:
        """Mails a second, from the first arrival to the last."""
        self.all_arrivals(2)
        times = self.arrivals(count, seconds).values()
        return (len(times) - 1) / (max(times) - min(times))

    def _record(self) -> list[list[str]]:
        return [line.split() for line in (self._folder / "arrivals").read_text().split("\n")[:-1]]

    def _make_certificates(self) -> None:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self._folder / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        certificate.write_to_path(self._folder / "server.pem")

    @contextmanager
    def _sink(self, fault: sink.Fault | None) -> Iterator[int]:
        kind = sink.Smtp if self._run.get("via", "smtp") == "smtp" else sink.Api
        with socket.create_server(("127.0.0.1", 0)) as listening:
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            arguments = listening, kind, self._round_trip, fault, self._folder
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


def read_proc(process: subprocess.Popen[bytes], file: str) -> list[str]:
    """That file of /proc, for the process and each of its children."""
    members = subprocess.check_output(["pgrep", "--pgroup", str(process.pid)], text=True).split()
    return [Path(f"/proc/{pid}/{file}").read_text() for pid in members]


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
