"""Which mail a worker reads ahead, starts and chains."""

import pytest

from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import contents
from django_safe_mail.worker import claims, due, holds
from django_safe_mail.worker.limits import Lease
from django_safe_mail.worker.loop import Worker
from tests.support import PAT, SAM, queue
from tests.support.stateful_smtp import SILENCE, StatefulSmtpServer

from .support import Slow, arrived_once, backlog, states


def read(mails, share=(0, 1)):
    mails.replace(entries := mails.read(holds.ALL_MAIL, share))
    return {entry.id for entry in entries}


def test_workers_read_different_mail(smtp):
    backlog(40)
    first, second = (read(due.DueMail("default"), (number, 2)) for number in range(2))
    assert (len(first | second), first & second) == (40, set())


def test_large_mail_is_read_one_at_a_time_and_forgotten_if_it_is_overtaken(smtp, monkeypatch):
    load, loads, mails = contents.load, [], due.DueMail("default")
    monkeypatch.setattr(contents, "load", lambda db, ids: loads.append(ids) or load(db, ids))
    monkeypatch.setattr(due, "_BYTES_AHEAD", 1)
    first, _ = queue(priority=1), queue()
    for _ in range(2):
        read(mails)
        mails.first()
    assert loads == [[first.pk], [first.pk]]


def test_mail_in_a_newer_format_is_left_for_a_newer_worker(smtp):
    queue()
    EmailAttempt.objects.update(format_version=99)
    assert not read(due.DueMail("default"))


def test_stalled_workers_make_room_for_only_one_more(db):
    leases = [Lease("default", "deliver", connections=8) for _ in range(3)]
    for lease in leases:
        lease.take(stalled=1)
    assert [lease.is_held for lease in leases] == [True, True, False]


@pytest.mark.servers
def test_large_mail_goes_one_at_a_time(outbox_to, monkeypatch):
    outbox_to(Slow(), TIMEOUT=20)
    monkeypatch.setattr(claims, "_BYTES_IN_FLIGHT", 1)
    backlog(4)
    open_claims = []
    Worker(observe=lambda changes: open_claims.append(states()["claimed"])).run()
    assert (max(open_claims), states()) == (1, {"sent": 4})


@pytest.mark.servers
@pytest.mark.parametrize(("workers", "calls"), [(1, False), (2, True)])
def test_a_long_backlog_calls_for_another_worker_if_there_is_room(outbox_to, workers, calls):
    outbox_to(StatefulSmtpServer(), WORKERS=workers, TIMEOUT=20)
    backlog(due.ROWS_AHEAD + 1)
    called = []
    Worker(call_for_help=lambda: called.append(True)).run()
    assert bool(called) == calls


@pytest.mark.servers
@pytest.mark.parametrize(
    ("settings", "copies"),
    [({"CONNECTIONS": 1, "RATE": "1000/s"}, []), ({"CONNECTIONS": 1}, [SAM]), ({}, [])],
    ids=["under RATE", "two recipients", "connections to spare"],
)
def test_mail_that_is_not_chained(outbox_to, settings, copies):
    outbox = outbox_to(StatefulSmtpServer(), TIMEOUT=20, **settings)
    for _ in range(4):
        queue(PAT, *copies)
    Worker().run()
    assert (states(), outbox.server.chained) == ({"sent": 4}, 0)


@pytest.mark.servers
def test_mail_that_is_chained_behind_a_stalled_hand_off_takes_another_connection(outbox_to):
    stalled = []

    def stall_first_chain(session):
        if session.step == "dot" and session.has_more and not stalled:
            stalled.append(session)
        return SILENCE if any(session is other for other in stalled) else None

    outbox = outbox_to(StatefulSmtpServer(stall_first_chain), CONNECTIONS=2, TIMEOUT=4)
    backlog(8)
    seen = []
    Worker(observe=lambda changes: seen.append(states())).run()
    assert {"sent": 7, "claimed": 1} in seen
    assert (states(), arrived_once(outbox.server)) == ({"sent": 7, "uncertain": 1}, 8)
