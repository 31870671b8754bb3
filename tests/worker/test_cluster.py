"""A real qcluster."""

import os
import signal
import subprocess
import time
from contextlib import suppress

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import OrmQ, Schedule, Task
from django_q.tasks import async_task

from django_safe_mail import mail_options, send_later, tasks
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, fresh, queue, state, wait_for
from tests.support.builders import report, slow_report
from tests.support.project import Project, kill

from .support import Slow, arrived_once, backlog, leases, states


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


@pytest.mark.servers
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
        pytest.param("qcluster", os.kill, signal.SIGTERM, marks=pytest.mark.servers),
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


@pytest.mark.servers
def test_a_lone_worker_finds_time_for_urgent_mail_and_other_tasks(slow):
    slow.cluster["workers"] = 1
    backlog(2500)
    slow.start("qcluster")
    wait_for(lambda: slow.server.inbox)
    urgent = queue(PAT, priority=10)
    task = async_task("math.sqrt", 4)
    wait_for(lambda: state(urgent) == "sent" and Task.objects.filter(pk=task).exists())
    assert states()["queued"] > 0


def runs_another_task():
    task = async_task("math.sqrt", 4)
    return wait_for(Task.objects.filter(pk=task).exists, seconds=20)


@pytest.mark.servers
def test_all_builders_together_take_one_worker(project, tmp_path):
    slow = [send_later(slow_report, str(tmp_path)) for _ in range(6)]
    project.start("qcluster")
    wait_for(lambda: all(fresh(mail).build_token for mail in slow))
    wait_out_the_slice()
    others = [queue(SAM), send_later(report)]
    wait_for(lambda: {state(mail) for mail in others} == {"sent"}, seconds=20)
    assert runs_another_task()
    (tmp_path / "go on").touch()
    wait_for(lambda: states() == {"sent": 8})


def wait_out_the_slice():
    time.sleep(tasks.SLICE + 1)


@pytest.mark.servers
def test_a_stalled_hand_off_that_outlasts_its_slice_holds_up_no_other_mail(project):
    project.transport["TIMEOUT"] = 120
    project.server.will("accept_then_time_out")
    stalled = queue()
    project.start("qcluster")
    wait_for(lambda: [lease["stalled"] for lease in leases().values()] == [1])
    other = queue(SAM)
    wait_for(lambda: state(other) == "sent", seconds=20)
    assert state(stalled) == "claimed"


@pytest.mark.servers
def test_a_server_that_never_answers_takes_one_worker(project):
    project.transport |= {"TIMEOUT": 120, "CONNECTIONS": 3}
    project.server.will(*["accept_then_time_out"] * 20)
    backlog(20)
    project.start("qcluster")
    wait_for(lambda: [lease["stalled"] for lease in leases().values()] == [3])
    queue()
    assert runs_another_task()
    wait_for(lambda: not OrmQ.objects.exclude(lock__gt=timezone.now()).exists())
    assert states() == {"claimed": 3, "queued": 18}


@pytest.mark.servers
@pytest.mark.parametrize("obstacle", ["builder", "stalled hand-off", "still_valid"])
def test_a_container_stop_leaves_no_doubt_but_a_hand_off_that_stalled(slow, configure, obstacle):
    slow.cluster["workers"], slow.transport["TIMEOUT"] = 4, 120
    if obstacle == "builder":
        send_later(slow_report, str(slow.folder))
    elif obstacle == "stalled hand-off":
        slow.server.will("accept_then_time_out")
    backlog(40, name="first")
    if obstacle == "still_valid":
        slow.safe_mail["PURPOSES"] = {
            "slow": {"still_valid": "tests.worker.support.slowly_says_no"}
        }
        configure(PURPOSES=slow.safe_mail["PURPOSES"])
        with mail_options(purpose="slow"):
            backlog(300, name="unwanted")
    backlog(4000)
    cluster = slow.start("qcluster")
    wait_for(lambda: len(slow.server.inbox) > 20)
    cluster.send_signal(signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        cluster.wait(10)
    kill(cluster)
    assert states()["claimed"] + states()["uncertain"] == (obstacle == "stalled hand-off")
    assert states()["queued"] > 0


@pytest.mark.servers
def test_a_rate_goes_on_though_each_task_gets_a_new_process(project):
    project.transport["RATE"], project.cluster["max_rss"] = "2/s", 1
    backlog(24)
    project.start("qcluster")
    wait_for(lambda: states() == {"sent": 24}, seconds=28)  # before the first sweep could help


@pytest.mark.servers
def test_the_sweep_fires_in_a_cluster_with_a_name_of_its_own(project):
    project.cluster |= {"name": "shop", "cluster_name": "shop-workers", "guard_cycle": 0.5}
    Schedule.objects.all().delete()
    assert project.run("migrate") == 0
    project.start("qcluster")
    wait_for(lambda: transport_state.read("default").swept_at, seconds=60)


@pytest.mark.servers
@pytest.mark.skipif(connection.vendor != "postgresql", reason="only PostgreSQL has pools")
def test_a_connection_pool_with_the_orm_broker(project):
    project.database = connection.settings_dict | {"OPTIONS": {"pool": True}}
    project.cluster["workers"] = 4
    project.start("qcluster")
    for batch in range(1, 7):
        backlog(100, name=f"{batch}-")
        wait_for(lambda batch=batch: states() == {"sent": 100 * batch}, seconds=20)
    assert arrived_once(project.server) == 600


@pytest.mark.servers
def test_several_clusters_share_a_backlog(slow):
    slow.transport |= {"WORKERS": 2, "CONNECTIONS": 4}
    backlog(1000)
    slow.start("qcluster")
    slow.start("qcluster")
    wait_for(lambda: len(leases()) == 2)
    wait_for(lambda: states() == {"sent": 1000})
    assert arrived_once(slow.server) == 1000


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
