"""Many mails through real workers, with random network faults and kills.

DATABASE_URL names the database server, on which a test database is made and dropped.
"""

import argparse
import io
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import django

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()

from django.core.mail import EmailMessage
from django.db import OperationalError, transaction
from django.test import override_settings
from django.test.utils import setup_databases, teardown_databases

from django_safe_mail import mail_options
from django_safe_mail.apps import schedule_sweep
from django_safe_mail.models import EmailAttempt, State, Status, TransportState
from django_safe_mail.testing import FakeProvider, FlakySmtpServer
from tests.support.project import Project, kill

BATCH = 50
TIMEOUT = 5
OPEN_STATES = [State.QUEUED, State.CLAIMED]
# Out of 1,000 tries.
ACTS = {
    "accept": 956,
    "refuse": 10,
    "defer": 10,
    "refuse_account": 4,
    "drop": 6,
    "accept_then_close": 6,
    "accept_then_garble": 6,
    "accept_then_time_out": 2,
}


class RandomActs:
    def __init__(self, seed, **weights):
        super().__init__()
        self.refused = set()
        """The addresses that it has turned away, for good or for now."""
        self.faults = 0
        self._random, self._weights = random.Random(seed), ACTS | weights

    def next_act(self, *addresses):
        (act,) = self._random.choices(list(self._weights), list(self._weights.values()))
        self.faults += act != "accept"
        if act in ("refuse", "defer", "refuse_account"):
            self.refused.update(addresses)
        return act


class RandomSmtpServer(RandomActs, FlakySmtpServer):
    pass


class RandomProvider(RandomActs, FakeProvider):
    pass


def judge(promised, rows, copies, refused):
    """The addresses wronged, by the kind of wrong. Each is `promised` exactly one mail.

    `rows` are states with their recipients. `copies` and `refused` are what the servers saw.
    """
    labels = {r.address: (state, r.status) for state, recipients in rows for r in recipients}
    wrongs = {
        "duplicates": [address for address, count in copies.items() if count > 1],
        "lost": list(promised - labels.keys()),
        "falsely labelled as not sent": [],
        "sent despite a rollback": list((copies.keys() | labels.keys()) - promised),
    }
    for address, (state, status) in labels.items():
        if state == State.CLAIMED or status == Status.UNKNOWN:
            continue
        if address in copies:
            if status != Status.ACCEPTED:
                wrongs["falsely labelled as not sent"].append(address)
        elif status == Status.ACCEPTED or (state != State.QUEUED and address not in refused):
            wrongs["lost"].append(address)
    return wrongs


class Soak(ExitStack):
    def __init__(self, mails, workers, seed, command):
        super().__init__()
        self.command = command
        self.mails, self.random = mails, random.Random(seed)
        self.smtp = RandomSmtpServer(self.random.random())
        # An API's 429 stops its whole transport for a second.
        self.api = RandomProvider(self.random.random(), defer=1)
        self.workers = [None] * workers
        self.promised = set()
        self.committed = self.kills = self.cuts = self.failed_workers = 0
        self._batches = 0
        self._strike_at = self._gap()

    def __enter__(self):
        databases = setup_databases(
            0, interactive=False, aliases={"default"}, serialized_aliases=()
        )
        self.callback(teardown_databases, databases, 0)
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.enter_context(self.api)
        self.project = Project(self.smtp, folder).__enter__()
        self.callback(self._close_project)
        # Spare leases, so that a killed worker's successor need not wait for one.
        shared = {"TIMEOUT": TIMEOUT, "WORKERS": 2 * len(self.workers), "CONNECTIONS": 4}
        self.project.safe_mail["TRANSPORTS"] = {
            "default": self.smtp.transport() | shared,
            "api": self.api.transport() | shared,
        }
        self.project.safe_mail["RUNNER"] = "django-q2" if self.command == "qcluster" else "none"
        self.enter_context(override_settings(SAFE_MAIL=self.project.safe_mail))
        schedule_sweep("default")
        return self

    def run(self, seconds):
        """Returns whether all mail was dealt with in time."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._replace_workers()
            self._strike_if_due()
            if self.committed < self.mails:
                self._send_a_batch()
            elif self._is_drained():
                return True
            else:
                time.sleep(0.05)
        print(*self.project.log.splitlines()[-30:], sep="\n", file=sys.stderr)
        print(*TransportState.objects.values(), sep="\n", file=sys.stderr)
        return False

    def stop_workers(self):
        for worker in filter(None, self.workers):
            kill(worker)

    def _close_project(self):
        with redirect_stdout(io.StringIO()):  # it prints a log with a line for each fault
            self.project.close()

    def _send_a_batch(self):
        self._batches += 1
        size = min(BATCH, self.mails - self.committed)
        commits, addresses = self.random.random() > 0.05, []
        try:
            with transaction.atomic():
                for number in range(size):
                    addresses += self._send(f"{self._batches}.{number}")
                transaction.set_rollback(not commits)
        except OperationalError:  # SQLite gave up waiting for the workers, and rolled back
            return
        if commits:
            self.committed += size
            self.promised.update(addresses)

    def _send(self, name):
        by_api, clicks = self.random.random() < 0.2, self.random.choice([1, 1, 1, 2])
        recipients = self.random.choice([1, 1, 1, 3])
        to = [f"{name}.{position}@example.com" for position in range(recipients)]
        key = name if clicks > 1 else None
        for _ in range(clicks):
            with mail_options(key=key, transport="api" if by_api else None):
                EmailMessage(name, "Hello.", to=to).send()
        return to

    def _replace_workers(self):
        for index, worker in enumerate(self.workers):
            if worker is None or worker.poll() is not None:
                self.failed_workers += bool(worker and worker.returncode > 0)
                self.workers[index] = self.project.start(self.command)

    def _strike_if_due(self):
        """By progress and not by time, so that a slow machine suffers no more than a fast one."""
        if (arrived := len(self.smtp.inbox) + len(self.api.inbox)) < self._strike_at:
            return
        self._strike_at = arrived + self._gap()
        self.kills += 1
        ending = self.random.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
        worker = self.random.choice(self.workers)
        kill(worker) if ending == signal.SIGKILL else worker.send_signal(ending)
        if self.random.random() < 0.3:
            self.cuts += 1
            self.smtp.stop()
            self.smtp.start()

    def _gap(self):
        return self.random.uniform(0.5, 1.5) * min(self.mails / 10, 500)

    def _is_drained(self):
        try:
            return not EmailAttempt.objects.filter(state__in=OPEN_STATES).exists()
        except OperationalError:
            return False


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--mails", type=int, default=100_000, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=3600, help="default: %(default)s")
    parser.add_argument("--workers", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="fixes the dice, not the timing"
    )
    parser.add_argument(
        "--command",
        choices=["email_worker", "qcluster", "reconcile_emails"],
        default="email_worker",
        help="what the workers run; default: %(default)s",
    )
    options = parser.parse_args()
    if min(options.mails, options.workers) < 1:
        parser.error("--mails and --workers must be at least 1")

    began = time.monotonic()
    with Soak(options.mails, options.workers, options.seed, options.command) as soak:
        in_time = soak.run(options.seconds)
        soak.stop_workers()
        rows = list(EmailAttempt.objects.values_list("state", "recipients"))
    servers = soak.smtp, soak.api
    copies = Counter(a for server in servers for mail in server.inbox for a in mail.recipients)
    wrongs = judge(soak.promised, rows, copies, soak.smtp.refused | soak.api.refused)

    states = Counter(state for state, _ in rows)
    print(f"{soak.committed} mails in {time.monotonic() - began:.0f} s, seed {options.seed}")
    print(
        f"{soak.smtp.faults + soak.api.faults} faults, {soak.kills} kills, "
        f"{soak.cuts} server restarts, {soak.failed_workers} workers ended in an error"
    )
    print(", ".join(f"{count} {state}" for state, count in states.most_common()))
    for kind, addresses in wrongs.items():
        print(len(addresses), kind, *addresses[:3])
    if not in_time:
        print("It ran out of time.")
    return 0 if in_time and not any(wrongs.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
