"""A PostgreSQL that a test may crash, copy or fail over."""

import os
import pwd
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

from tests.support import wait_for

from .programs import find_program, free_port, open_folder, run


class Postgres(ExitStack):
    def __init__(self, standby_of=None, **settings):
        super().__init__()
        self._primary = standby_of
        self.port = free_port()
        self._settings = settings | {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "restart_after_crash": "off",
        }
        self._process = None

    def __enter__(self):
        initdb = shutil.which("initdb") or find_program(
            "initdb", run(find_program("pg_config"), "--bindir")
        )
        self._programs = Path(initdb).resolve().parent
        self._postgres = find_program("postgres", str(self._programs))
        self._folder = self.enter_context(open_folder())
        self._as_owner = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        if self._primary:
            options = ["-Ddata", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
            self._primary.run("pg_basebackup", *options, **self._as_owner)
        else:
            run(initdb, "-Upostgres", "-Atrust", "-EUTF8", "--no-sync", "data", **self._as_owner)
        self.callback(self._stop)
        return self

    @property
    def database(self):
        """An entry for DATABASES."""
        login = {"NAME": "postgres", "USER": "postgres", "HOST": "127.0.0.1", "PORT": self.port}
        return {"ENGINE": "django.db.backends.postgresql"} | login

    def start(self):
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        self._process = subprocess.Popen([self._postgres, "-D", "data", *options], **self._as_owner)
        wait_for(self._answers)

    def run(self, program, *arguments, **options):
        """One of PostgreSQL's client programs, against this server."""
        login = ["-h127.0.0.1", f"-p{self.port}", "-Upostgres"]
        return run(self._programs / program, *login, *arguments, **options)

    def query(self, statement, database="postgres"):
        import psycopg

        address = f"postgres://postgres@127.0.0.1:{self.port}/{database}"
        with psycopg.connect(address, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def stall_log_writer(self):
        """From now on, a commit reaches the disk only if it insists."""
        writers = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'"
        ((self._log_writer,),) = wait_for(lambda: self.query(writers))
        os.kill(self._log_writer, signal.SIGSTOP)

    def crash(self):
        """When the stalled writer dies, the server gives up its memory without saving it."""
        os.kill(self._log_writer, signal.SIGKILL)
        self._process.wait(60)

    def _answers(self):
        import psycopg

        assert self._process.poll() is None, "PostgreSQL did not start"
        try:
            return self.query("SELECT 1")
        except psycopg.OperationalError:
            return False

    def _stop(self):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)
