"""PostgreSQL crashes in mid-drain, in a project that has turned durable commits off."""

import threading
from collections import Counter

import pytest

from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FlakySmtpServer
from tests.support import wait_for
from tests.support.project import Project, kill

from .postgres import Postgres

pytestmark = pytest.mark.servers

MAILS, CONNECTIONS = 200, 4
QUEUE_MAIL = f"""
from django.core.mail import send_mail
for number in range({MAILS}):
    send_mail(str(number), "Hello.", None, [f"{{number}}@example.com"])
"""


class HalfwayServer(FlakySmtpServer):
    """Holds still once it has half of the mail, so that the crash comes in mid-drain."""

    def __init__(self):
        super().__init__()
        self.halfway, self.go_on = threading.Event(), threading.Event()

    def next_act(self, *addresses):
        if len(self.inbox) >= MAILS // 2:
            self.halfway.set()
            self.go_on.wait(60)
        return "accept"


@pytest.fixture
def postgres(enter):
    server = enter(Postgres(synchronous_commit="off"))
    server.start()
    return server


@pytest.mark.parametrize("worker_dies_too", [True, False])
def test_claims_survive_a_crash(postgres, enter, tmp_path, worker_dies_too):
    project = enter(Project(HalfwayServer(), tmp_path))
    project.database = postgres.database
    project.transport = {"CONNECTIONS": CONNECTIONS, "WORKERS": 2, "TIMEOUT": 5}
    assert project.run("migrate") == project.run("shell", "-c", QUEUE_MAIL) == 0
    postgres.query("CHECKPOINT")  # the project's own commits are its own risk
    postgres.stall_log_writer()

    worker = project.start("reconcile_emails")
    wait_for(project.server.halfway.is_set)
    if worker_dies_too:
        kill(worker)
    postgres.crash()
    project.server.go_on.set()
    postgres.start()
    worker.wait(90)

    def states():
        return dict(postgres.query(f"SELECT subject, state FROM {EmailAttempt._meta.db_table}"))

    def is_drained():
        assert project.run("reconcile_emails") == 0
        return set(states().values()) <= {"sent", "uncertain"}

    wait_for(is_drained, 90)
    copies = Counter(arrival.subject for arrival in project.server.inbox)
    sent = {subject for subject, state in states().items() if state == "sent"}
    assert [subject for subject, count in copies.items() if count > 1] == []
    assert len(states()) == MAILS
    assert sent <= copies.keys()
    assert len(sent) >= MAILS - CONNECTIONS
