import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.apps import apps
from django.core.mail import send_mass_mail
from django.core.management import call_command
from django.db import transaction
from django.db.models import F
from django_q.conf import Conf
from django_q.models import OrmQ, Schedule
from django_q.tasks import async_task

from django_safe_mail import send_later, tasks
from django_safe_mail.apps import schedule_sweep
from django_safe_mail.recovery import provider_checks, retention
from django_safe_mail.runners import django_q, wake
from django_safe_mail.storage import clock
from django_safe_mail.testing import FakeProvider
from django_safe_mail.worker import senders, transport_state
from tests.support import PAT, at_once, queue, state, wait_for
from tests.support.builders import report
from tests.support.raw_smtp import RawSmtpServer

pytestmark = pytest.mark.django_db(transaction=True)


def woken():
    return sorted(task.func().rpartition(".")[2] for task in OrmQ.objects.all())


@pytest.fixture
def live(outbox_in_memory, enter, configure):
    """The real broker, and a fake provider."""
    server = enter(FakeProvider())
    configure(TRANSPORTS={"default": server.transport() | {"LIVE_IN_TESTS": True}})
    return server


def test_cron_clears_our_unanswered_wake_ups_and_no_other_task(live):
    queue()
    async_task("math.floor", 1.5)
    OrmQ.objects.update(lock=F("lock") - timedelta(hours=1))
    send_later(report)
    call_command("reconcile_emails")
    assert woken() == ["build", "floor"]


def test_a_wake_up_follows_the_commit_and_never_a_rollback(live):
    with transaction.atomic():
        queue()
        transaction.set_rollback(True)
    with transaction.atomic():
        send_mass_mail([("Hello", "Hi.", None, [PAT])] * 50)
        assert woken() == []
    assert woken() == ["deliver"]


def test_sends_in_a_row_share_wake_ups(live):
    for _ in range(300):
        queue()
    assert len(woken()) < 100


def test_a_broker_that_is_down_does_not_reach_the_request(live, monkeypatch, caplog):
    def refuse(*args, **kwargs):
        raise ConnectionRefusedError

    monkeypatch.setattr(django_q, "async_task", refuse)
    queue()
    monkeypatch.setattr(Conf, "ORM", None)
    send_later(report)
    wait_for(lambda: caplog.text.count("Waking a worker failed") == 2)


def test_the_sweep_stands_in_for_lost_wake_ups(live):
    live.will("accept_then_close")
    doubtful = queue()
    tasks.deliver("default", clock.now().timestamp())
    mails = [doubtful, queue(), send_later(report)]
    OrmQ.objects.all().delete()
    tasks.sweep()
    assert woken() == ["build", "deliver", "inquire"]
    tasks.build(0)
    tasks.inquire("default", 0)
    tasks.deliver("default", clock.now().timestamp())
    assert ([state(mail) for mail in mails], len(live.inbox)) == (["sent"] * 3, 3)


def test_an_idle_outbox_wakes_nobody(live):
    tasks.sweep()
    tasks.deliver("default", 0)
    tasks.deliver("no longer in settings", 0)
    assert woken() == []


def test_a_worker_that_leaves_arranges_one_wake_up_for_the_next_retry(live, monkeypatch):
    mail = queue(send_at=clock.now() + timedelta(seconds=30))
    queued = []
    monkeypatch.setattr(django_q, "enqueue", lambda *call, delay: queued.append((call, delay > 20)))
    for _ in range(3):
        tasks.deliver("default", clock.seconds())
    assert queued == [(("deliver", "default", mail.due_at.timestamp()), True)]


def test_django_q2_is_given_a_delayed_wake_up_when_it_is_due(live):
    django_q.enqueue("build", 0, delay=0.3)
    assert woken() == []
    wait_for(lambda: woken() == ["build"])


def test_a_task_whose_slice_is_over_wakes_a_successor_and_older_wake_ups_lapse(live, monkeypatch):
    mail, long_ago = queue(), clock.seconds() - 60
    OrmQ.objects.all().delete()
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "_LEAST_SLICE", 0)
        tasks.deliver("default", long_ago)
    tasks.deliver("default", long_ago)
    assert (state(mail), woken()) == ("queued", ["deliver"])
    tasks.deliver(*OrmQ.objects.get().args())
    assert state(mail) == "sent"


def test_a_task_stays_for_mail_that_shares_its_wake_up(live):
    with ThreadPoolExecutor() as pool:
        task = pool.submit(at_once, 1, lambda _: tasks.deliver("default", clock.seconds() + 1.4))
        wait_for(lambda: transport_state.read("default").leases)
        mail = queue()
        task.result()
    assert state(mail) == "sent"


@pytest.mark.parametrize(("age", "seconds"), [(-1, 5), (2, 3), (60, 1)])
def test_a_slice_counts_from_its_wake_up_and_what_is_left_gets_another(
    live, monkeypatch, age, seconds
):
    slices, now = [], time.time()
    monkeypatch.setattr(clock, "seconds", lambda: now)
    monkeypatch.setattr(retention, "prune", lambda seconds: slices.append(seconds) or True)
    tasks.prune(clock.seconds() - age)
    assert (slices, woken()) == ([pytest.approx(seconds)], ["prune"])


def test_asking_the_provider_goes_on_and_wakes_the_mail_that_a_hold_kept(live, monkeypatch):
    queue()
    OrmQ.objects.all().delete()
    monkeypatch.setattr(provider_checks, "inquire", lambda conf, seconds: True)
    tasks.inquire("default", 0)
    assert woken() == ["deliver", "inquire"]


def test_a_build_task_looks_again_at_the_time_for_which_it_is_meant(live, monkeypatch):
    mails = []
    monkeypatch.setattr(tasks, "_wait_until", lambda moment: mails.append(send_later(report)))
    tasks.build(clock.seconds() + 60)
    assert [state(mail) for mail in mails] == ["queued"]


def test_a_builder_that_failed_gets_a_wake_up_for_its_retry(live, monkeypatch, configure):
    configure(RETRY_DELAYS=[30])
    send_later(report, "a subject\nof two lines")
    queued = []
    monkeypatch.setattr(django_q, "enqueue", lambda task, at, delay: queued.append(task))
    tasks.build(clock.seconds())
    assert queued == ["build"]


def test_with_no_schedule_there_is_one_chain_of_sweeps(live, monkeypatch):
    queued = []
    monkeypatch.setattr(django_q, "HAS_SCHEDULE", False)
    monkeypatch.setattr(wake, "at", lambda call, when: queued.append(when.timestamp()))
    tasks.build(0)
    tasks.sweep()
    assert len(queued) == 1
    tasks.sweep(queued[0])
    assert len(queued) == 2


@pytest.mark.parametrize(("has_schedule", "expected"), [(True, []), (False, ["deliver"])])
def test_mail_for_tomorrow_wakes_a_task_only_to_start_the_sweep(
    live, monkeypatch, has_schedule, expected
):
    monkeypatch.setattr(django_q, "HAS_SCHEDULE", has_schedule)
    queue(send_at=clock.now() + timedelta(days=1))
    assert woken() == expected


def test_the_next_task_finds_a_connection_open(outbox_in_memory, enter, configure):
    server = enter(RawSmtpServer())
    configure(TRANSPORTS={"default": server.transport() | {"LIVE_IN_TESTS": True}})
    for _ in range(2):
        queue()
        tasks.deliver("default", clock.seconds())
    assert (len(server.inbox), server.connections) == (2, 1)
    senders._spares.popitem()[1].close()


def test_sync_mode_sends_after_the_commit(live, monkeypatch):
    monkeypatch.setattr(Conf, "SYNC", True)
    with transaction.atomic():
        queue()
        assert not live.inbox
    queue()
    send_later(report)
    assert len(live.inbox) == 3


def test_migrate_registers_one_sweep():
    for _ in range(2):
        schedule_sweep(using="default", sender=apps.get_app_config("django_safe_mail"))
    assert list(Schedule.objects.values_list("func", "minutes")) == [
        ("django_safe_mail.tasks.sweep", 1)
    ]
