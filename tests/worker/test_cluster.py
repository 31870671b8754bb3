"""A real qcluster."""

import asyncio
import os
import signal
import time
from collections import Counter

import pytest
from django.contrib.auth.models import Group
from django.core.mail import send_mass_mail
from django.db import connection, transaction
from django_q.conf import Conf
from django_q.models import OrmQ, Task
from django_q.tasks import async_task

from django_safe_mail import send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, queue, state, wait_for
from tests.support.builders import slow_report
from tests.support.project import Project


def backlog(count):
    send_mass_mail([("Hello", "Hi.", None, [f"{n}@example.com"]) for n in range(count)])


def states():
    return Counter(EmailAttempt.objects.values_list("state", flat=True))


def leases():
    return transport_state.read("default").leases


class Slow(FlakySmtpServer):
    seconds = 0.05

    async def handle_DATA(self, *arguments):
        reply = await super().handle_DATA(*arguments)
        await asyncio.sleep(self.seconds)
        return reply


@pytest.fixture
def slow(transactional_db, enter, tmp_path):
    return enter(Project(Slow(), tmp_path))


def test_mail_leaves_after_its_commit_and_leaves_no_results_behind(project):
    project.start("qcluster")
    queue(subject="First")
    wait_for(lambda: project.server.inbox)
    for subject, rolls_back in [("Rolled back", True), ("Committed", False)]:
        with transaction.atomic():
            queue(subject=subject)
            time.sleep(0.5)  # the transaction stays open while the cluster polls
            assert len(project.server.inbox) == 1
            transaction.set_rollback(rolls_back)
    wait_for(lambda: states() == {"sent": 2} and not OrmQ.objects.exists())
    assert [arrival.subject for arrival in project.server.inbox] == ["First", "Committed"]
    assert not Task.objects.exists()


def test_a_stalled_mail_holds_up_neither_other_mail_nor_other_writes(project):
    project.transport["TIMEOUT"] = 4
    project.server.will("accept_then_time_out", to="3@example.com")
    backlog(5)
    project.start("qcluster")
    wait_for(lambda: states() == {"sent": 4, "claimed": 1})
    Group.objects.create(name="written during the send")
    wait_for(lambda: states() == {"sent": 4, "uncertain": 1})
    assert len(project.server.inbox) == 5


def test_django_q2s_own_retry_and_timeout_cause_no_second_copy(slow):
    slow.server.seconds = 3
    slow.cluster |= {"timeout": 1, "retry": 2}
    mail = queue()
    slow.start("qcluster")
    wait_for(lambda: state(mail) == "sent")
    assert len(slow.server.inbox) == 1


@pytest.mark.parametrize(
    ("command", "send", "number"),
    [
        ("qcluster", os.killpg, signal.SIGTERM),
        ("qcluster", os.kill, signal.SIGTERM),
        ("reconcile_emails", os.kill, signal.SIGINT),
    ],
    ids=["systemd", "docker", "ctrl-c"],
)
def test_a_stop_in_mid_backlog_leaves_no_doubt(slow, command, send, number):
    backlog(2500)
    process = slow.start(command)
    wait_for(lambda: len(slow.server.inbox) > 20)
    send(process.pid, number)
    if send is os.kill:
        process.wait(40)
    wait_for(lambda: states().keys() == {"sent", "queued"} and not leases())
    assert states()["sent"] == len(slow.server.inbox)


def test_a_lone_worker_finds_time_for_urgent_mail_and_other_tasks(slow):
    slow.cluster["workers"] = 1
    backlog(2500)
    slow.start("qcluster")
    wait_for(lambda: slow.server.inbox)
    urgent = queue(PAT, priority=10)
    task = async_task("math.sqrt", 4)
    wait_for(lambda: state(urgent) == "sent" and Task.objects.filter(pk=task).exists())
    assert states()["queued"] > 0


def test_a_slow_builder_delays_no_other_mail_even_on_a_lone_worker(project, tmp_path):
    project.cluster["workers"] = 1
    report = send_later(slow_report, str(tmp_path))
    project.start("qcluster")
    wait_for((tmp_path / "building").exists)
    other = queue(SAM)
    wait_for(lambda: state(other) == "sent")
    assert state(report) == "rendering"
    (tmp_path / "go on").touch()
    wait_for(lambda: state(report) == "sent")


def test_a_stalled_transport_delays_no_other_even_on_a_lone_worker(project, enter, configure):
    stalling = enter(FlakySmtpServer())
    stalling.will("accept_then_time_out")
    transports = {"default": project.server.transport(), "stalling": stalling.transport()}
    configure(TRANSPORTS=transports)
    project.safe_mail["TRANSPORTS"], project.cluster["workers"] = transports, 1
    stalled = queue(transport="stalling")
    project.start("qcluster")
    wait_for(lambda: stalling.inbox)
    other = queue()
    wait_for(lambda: state(other) == "sent")
    assert state(stalled) == "claimed"


def test_several_clusters_share_a_backlog(slow):
    slow.transport |= {"WORKERS": 2, "CONNECTIONS": 4}
    backlog(400)
    slow.start("qcluster")
    slow.start("qcluster")
    wait_for(lambda: len(leases()) == 2)
    wait_for(lambda: states() == {"sent": 400})
    assert len(slow.server.inbox) == 400


@pytest.mark.servers
def test_the_redis_broker(project, monkeypatch):
    name = f"safe-mail-{connection.settings_dict['NAME']}"
    del project.cluster["orm"]
    project.cluster |= {"name": name, "redis": os.environ.get("REDIS_URL", "redis://127.0.0.1")}
    for setting, value in {"ORM": None, "PREFIX": name, "CLUSTER_NAME": name}.items():
        monkeypatch.setattr(Conf, setting, value)
    monkeypatch.setattr(Conf, "REDIS", project.cluster["redis"])
    project.start("qcluster")
    mail = queue()
    wait_for(lambda: state(mail) == "sent", seconds=25)  # before the first sweep could
    assert (len(project.server.inbox), OrmQ.objects.count()) == (1, 0)
