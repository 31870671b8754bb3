"""Celery and django.tasks, each with its real worker. The caller is a process that ends at once."""

import os
from importlib.util import find_spec
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from django.core import checks
from django.core.management import call_command
from django.db.models import F
from django_q.models import OrmQ

from django_safe_mail import send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing.factories import EmailAttemptFactory
from django_safe_mail.worker import transport_state
from tests.support import MODERN, PAT, SAM, queue, state, wait_for
from tests.support.builders import report
from tests.support.tcp_proxy import TcpProxy

from .support import arrived_once, backlog, states

SEND_LATER = "import django_safe_mail as m; m.send_later('tests.support.builders.report')"


def on_celery(project):
    import redis

    url, prefix = os.environ.get("REDIS_URL", "redis://127.0.0.1"), f"safe-mail-{uuid4()}:"
    project.safe_mail["RUNNER"] = "celery"
    project.settings |= {
        "INSTALLED_APPS": ["django_safe_mail"],
        "CELERY_BROKER_URL": url,
        "CELERY_BROKER_TRANSPORT_OPTIONS": {"global_keyprefix": prefix},
    }

    def forget_queues():
        with redis.Redis.from_url(url) as client:
            for key in client.scan_iter(f"{prefix}*"):
                client.delete(key)

    project.callback(forget_queues)
    return "celery", "worker", "--concurrency=2", "--without-mingle", "--without-gossip"


def on_django_tasks(project):
    if not (MODERN and find_spec("django_tasks_db")):
        pytest.skip("django.tasks comes with Django 6")
    project.safe_mail["RUNNER"] = "django.tasks"
    project.settings |= {
        "INSTALLED_APPS": ["django_safe_mail", "django_tasks_db"],
        "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    }
    assert project.run("migrate", "django_tasks_database") == 0
    project.callback(project.run, "migrate", "django_tasks_database", "zero")
    return "db_worker", "--interval=0.1", "--no-reload", "--no-startup-delay"


@pytest.mark.servers
@pytest.mark.parametrize("set_up", [on_celery, on_django_tasks])
def test_a_real_worker_sends_retries_builds_and_sweeps(project, set_up):
    project.safe_mail["RETRY_DELAYS"] = [4]  # longer than a task waits
    project.settings["TEST_SWEEP_EVERY"] = 20
    project.start(*set_up(project))
    project.server.will("defer", to=SAM)
    assert project.run("sendtestemail", SAM) == 0
    wait_for(lambda: project.server.copies(SAM))
    assert project.run("shell", "--no-imports", "-c", SEND_LATER) == 0
    wait_for(lambda: project.server.copies(PAT))
    for _ in range(2):
        stale = EmailAttemptFactory(state="claimed")
        EmailAttempt.objects.filter(pk=stale.pk).update(claim_expires_at=F("created_at"))
        wait_for(lambda stale=stale: state(stale) == "uncertain")
    assert arrived_once(project.server) == 2


@pytest.mark.servers
def test_celery_sweeps_as_soon_as_its_broker_is_back(project, enter):
    command = on_celery(project)
    redis = urlsplit(project.settings["CELERY_BROKER_URL"])
    proxy = enter(TcpProxy(redis.hostname, redis.port or 6379))
    project.settings["CELERY_BROKER_URL"] = f"redis://127.0.0.1:{proxy.port}{redis.path}"
    project.settings["TEST_SWEEP_EVERY"] = 80
    project.start(*command)
    wait_for(lambda: transport_state.read("default").swept_at)
    proxy.is_down = True
    proxy.cut()
    assert project.run("sendtestemail", SAM) == 0
    proxy.is_down = False
    wait_for(lambda: project.server.copies(SAM))


@pytest.mark.servers
@pytest.mark.parametrize("runner", ["celery", "django.tasks"])
def test_under_an_eager_runner_a_request_sends_its_own_mail_and_no_backlog(project, runner):
    if runner == "django.tasks" and not MODERN:
        pytest.skip("django.tasks comes with Django 6")
    project.safe_mail["RUNNER"], project.settings["CELERY_TASK_ALWAYS_EAGER"] = runner, True
    backlog(30)
    assert project.run("sendtestemail", SAM) == 0
    assert (states(), project.server.copies(SAM)) == ({"queued": 30, "sent": 1}, 1)


@pytest.mark.django_db(transaction=True)
def test_with_no_runner_nothing_is_woken_and_cron_does_it_all(outbox_in_memory, configure):
    configure(RUNNER=" None ")
    mails = [queue(), send_later(report)]
    assert not OrmQ.objects.exists()
    call_command("reconcile_emails")
    assert [state(mail) for mail in mails] == ["sent", "sent"]
    assert transport_state.read("default").swept_at


def test_django_tasks_says_what_it_lacks(configure):
    configure(RUNNER="django.tasks")
    found = [problem.id for problem in checks.run_checks(tags=["django_safe_mail"])]
    assert found == ["django_safe_mail.W001" if MODERN else "django_safe_mail.E005"]
