"""The pool of builders: its bounds, and what one builder must not do to other mail."""

import threading
import time

import pytest
from django.db import OperationalError, connection, connections, transaction

from django_safe_mail import cancel, mail_options, send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import contents
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.worker import builders
from django_safe_mail.worker.loop import Worker
from tests.support import SAM, at_once, events, queue, state, wait_for
from tests.support.builders import report, slow_report

from .support import states

pytestmark = [pytest.mark.servers, pytest.mark.django_db(transaction=True)]

other_is_down = threading.Event()


def brings_other_down():
    other_is_down.set()
    return report()


def waits_for_its_hold_to_be_renewed():
    first = EmailAttempt.objects.get().due_at
    wait_for(lambda: EmailAttempt.objects.get().due_at > first, seconds=10)
    return report()


def outlasts_the_slice_and_waits_for_another():
    time.sleep(1)
    another = send_later(report)
    wait_for(lambda: state(another) == "queued", seconds=10)
    return report()


def uses_the_database():
    EmailAttempt.objects.count()
    time.sleep(0.1)
    return report()


def loses_its_connection_afterwards():
    EmailAttempt.objects.count()
    connection.connection.close()  # as when the database restarts
    return report()


def numbered_report(number):
    return report()


def build_together(meanwhile=lambda: None):
    """All results are in hand before any is recorded."""
    pool = builders.Builders(lambda _: None, lambda changes: None, inline=False)
    pool.step(lambda: True)
    wait_for(lambda: all(build.result.done() for build in pool.running))
    meanwhile()
    pool.step(lambda: False)
    pool.close(keep_one=False)


def test_builds_that_end_together_keep_to_their_keys_and_to_a_cancel(smtp):
    twins = [send_later(numbered_report, number, key="twins") for number in range(2)]
    cancelled, plain = send_later(report, key="unwanted"), send_later(report)
    build_together(lambda: cancel("unwanted"))
    smtp.deliver()
    assert sorted(map(state, twins)) == ["cancelled", "sent"]
    assert (state(cancelled), state(plain), len(smtp.inbox)) == ("cancelled", "sent", 2)


def test_a_built_mail_that_the_database_will_not_take_fails_alone(smtp, monkeypatch):
    def refuse(database, packed_by_id, save=contents.save):
        if unstorable.pk in (packed := dict(packed_by_id)):
            raise OperationalError(1366, "Incorrect string value")
        save(database, packed.items())

    unstorable, other = send_later(report), send_later(report)
    monkeypatch.setattr(contents, "save", refuse)
    build_together()
    smtp.deliver()
    assert (state(unstorable), state(other)) == ("rendering", "sent")
    assert "could not be stored" in events(unstorable, "build_failed")[0].detail["reply"]


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_second_database_that_goes_down_during_a_build_stalls_only_its_own_mail(smtp):
    def down(execute, *arguments):
        if other_is_down.is_set():
            raise OperationalError
        return execute(*arguments)

    with mail_options(using="other"):
        there = send_later(brings_other_down)
    here = queue(SAM)
    with connections["other"].execute_wrapper(down):
        smtp.deliver()
    assert state(here) == "sent"
    smtp.advance(60)
    wait_for(lambda: smtp.deliver() or state(there) == "sent")


def test_an_open_cancel_does_not_keep_the_worker(smtp):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    with mail_options(key="report"):
        send_later(report)
    with transaction.atomic():
        cancel("report")
        ends_at = time.monotonic() + 10
        at_once(1, lambda number: Worker().run(ends_at))
        assert time.monotonic() < ends_at


def test_eight_run_at_once_and_one_that_never_ends_is_left_behind(smtp, monkeypatch, tmp_path):
    monkeypatch.setattr(builders, "_LONGEST_BUILD", 0.3)
    mails = [send_later(slow_report, str(tmp_path)) for _ in range(10)]
    kinds = []
    Worker(observe=lambda changes: kinds.extend(change.kind for change in changes)).run()
    (tmp_path / "go on").touch()
    assert (kinds.index("build_failed"), kinds.count("build_failed")) == (8, 10)
    assert "No result in" in events(mails[0], "build_failed")[0].detail["reply"]


def test_a_slow_builder_keeps_its_mail_from_other_workers(outbox_to):
    outbox_to(FlakySmtpServer(), TIMEOUT=20)
    mail = send_later(waits_for_its_hold_to_be_renewed)
    Worker([]).run()
    assert state(mail) == "queued"


def test_a_task_that_a_slow_builder_keeps_goes_on_building(smtp):
    send_later(outlasts_the_slice_and_waits_for_another)
    Worker([]).run(time.monotonic() + 0.8)
    assert states() == {"queued": 2}


def test_a_connection_that_broke_between_builds_fails_none(smtp, monkeypatch):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has no connection to lose")
    monkeypatch.setattr(builders, "THREADS", 1)
    send_later(loses_its_connection_afterwards)
    send_later(uses_the_database)
    Worker([]).run()
    assert states() == {"queued": 2}


def test_they_share_a_connection_pool_that_is_smaller_than_their_number(project):
    if connection.vendor != "postgresql":
        pytest.skip("only PostgreSQL has a pool")
    project.database = connection.settings_dict | {"OPTIONS": {"pool": {"timeout": 10}}}
    for _ in range(16):
        send_later(uses_the_database)
    project.start("email_worker")
    wait_for(lambda: states() == {"sent": 16}, seconds=9)
