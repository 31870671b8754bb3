"""When the loop leaves, stays or rests, and what it records first."""

import signal
import threading
import time
from concurrent.futures import wait
from datetime import timedelta

import pytest
from django.core.mail.backends.base import BaseEmailBackend
from django.db import OperationalError, connection, connections, transaction
from django.db.transaction import TransactionManagementError

from django_safe_mail import mail_options
from django_safe_mail.conf import get_conf
from django_safe_mail.storage import clock
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.worker import due, loop, senders, transport_state
from django_safe_mail.worker.limits import Lease
from django_safe_mail.worker.loop import Worker
from django_safe_mail.worker.stopping import Stop
from tests.support import queue, state, wait_for
from tests.support.raw_smtp import RawSmtpServer
from tests.support.stateful_smtp import StatefulSmtpServer

from .support import Slow, StopWhen, backlog, greets_late, holds, states

pytestmark = [pytest.mark.servers, pytest.mark.django_db(transaction=True)]


def down(*arguments):
    raise OperationalError


def test_it_does_not_start_inside_a_transaction(smtp):
    with transaction.atomic(), pytest.raises(TransactionManagementError, match="'default'"):
        smtp.deliver()


def test_after_an_error_what_is_in_flight_is_recorded(outbox_to):
    outbox, errors = outbox_to(Slow(), TIMEOUT=20), [SystemExit("a runner's time limit")]

    def fail_once(changes):
        if errors:
            raise errors.pop()

    backlog(20)
    with pytest.raises(SystemExit):
        Worker(observe=fail_once).run()
    assert (states().keys(), states()["sent"]) == ({"sent", "queued"}, len(outbox.inbox))


def test_a_second_ctrl_c_does_not_wait_for_a_stalled_hand_off(smtp, request):
    # A shell starts its background jobs with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def press_twice(changes):
        if changes[0].after == "claimed":
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)

    smtp.server.will("accept_then_time_out")
    mail = queue()
    with pytest.raises(KeyboardInterrupt):
        Worker(observe=press_twice).run(stop=Stop(passes_on=False))
    assert state(mail) == "claimed"


def test_a_stop_during_still_valid_claims_nothing(smtp, configure):
    asked = []
    configure(PURPOSES={"checked": {"still_valid": lambda mail: asked.append(mail) or True}})
    mail = queue(purpose="checked")
    Worker().run(stop=StopWhen(lambda: asked))
    assert state(mail) == "queued"


def test_with_nothing_to_record_a_stop_ends_the_wait_for_the_database(smtp):
    tries = []
    with connection.execute_wrapper(lambda *arguments: tries.append(1) or down()):
        Worker().run(forever=True, stop=StopWhen(lambda: tries))
    assert len(tries) == 1


def test_with_nothing_to_record_a_task_gives_up_on_the_database(smtp, monkeypatch):
    monkeypatch.setattr(loop, "_DATABASE_PATIENCE", 0)
    with connection.execute_wrapper(down), pytest.raises(OperationalError):
        Worker().run(stop=StopWhen(lambda: False))


def test_with_an_answer_to_record_even_a_stop_waits_for_the_database(smtp, monkeypatch):
    failures = []

    def away_once_sent(execute, *arguments):
        return down() if smtp.inbox and len(failures) <= 2 else execute(*arguments)

    mail = queue()
    monkeypatch.setattr("django_safe_mail.worker.limits.RENEW_EVERY", 0)
    monkeypatch.setattr(loop, "recover_from", failures.append)
    with connection.execute_wrapper(away_once_sent):
        Worker().run(stop=StopWhen(lambda: smtp.inbox))
    assert state(mail) == "sent"


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_second_database_that_turns_read_only_stalls_only_its_own_mail(outbox_to):
    # Its one connection is chained, and so is closed when the next claim fails.
    smtp, sent_here = outbox_to(StatefulSmtpServer(), CONNECTIONS=1, TIMEOUT=20), []

    def read_only(execute, sql, *arguments):
        refuses = smtp.inbox and not sent_here and "UPDATE" in sql
        return down() if refuses else execute(sql, *arguments)

    def note(changes):
        sent_here.extend(c for c in changes if c.attempt.pk == here.pk and c.after == "sent")

    with mail_options(using="other", priority=1):
        backlog(due.ROWS_AHEAD + 20)
    here = queue()
    with connections["other"].execute_wrapper(read_only):
        Worker(observe=note).run(stop=StopWhen(lambda: sent_here))
    assert (state(here), states("other")["sent"]) == ("sent", len(smtp.inbox) - 1)


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_a_hold_is_probed_while_a_second_database_cannot_take_an_answer(outbox_to):
    sent, faults = [], ["530 5.7.0 Authentication required"] * 2  # a fresh connection gets one too

    def fails_after_the_first(session):
        return faults.pop() if faults and server.inbox and session.step == "mail" else None

    server = StatefulSmtpServer(fails_after_the_first)
    outbox = outbox_to(server, CONNECTIONS=1, CHAINING=False, TIMEOUT=20)

    def read_only(execute, sql, *arguments):
        refuses = outbox.inbox and not sent and "UPDATE" in sql
        return down() if refuses else execute(sql, *arguments)

    def note(changes):
        sent.extend(change for change in changes if change.after == "sent")

    there, here = queue(using="other", priority=1), queue()
    with connections["other"].execute_wrapper(read_only):
        Worker(observe=note).run(stop=StopWhen(lambda: sent))
    assert (state(there), state(here), here.tries) == ("sent", "sent", 2)


def test_answers_are_recorded_between_slow_receivers(smtp):
    seen = []

    def slow(changes):
        seen.append(changes[0].after)
        wait([sending.reply for sending in pool.busy.values()])
        time.sleep(0.06)
        seen.append(states()["sent"])

    backlog(2)
    worker = Worker(observe=slow)
    (pool := worker.transports[0].routes[0].pool).grow_to(2)
    wait([opening.reply for opening in pool.opening.values()])
    worker.run()
    assert seen[:4] == ["claimed", 0, "claimed", 2]


def test_it_stays_for_a_wake_up_that_was_turned_away_just_as_it_left(smtp, monkeypatch):
    release, wanted = Lease.release, []

    def turn_one_away_first(lease):
        if not wanted:
            wanted.append(clock.now() + timedelta(seconds=1))
            transport_state.set_fields("default", wanted_until=wanted[0])
        release(lease)

    monkeypatch.setattr(Lease, "release", turn_one_away_first)
    queue()
    Worker().run()
    assert clock.now() >= wanted[0]


@pytest.mark.parametrize("is_paused", [False, True], ids=["during a hand-off", "with mail paused"])
def test_the_longer_a_look_takes_the_rarer_it_is(outbox_to, monkeypatch, is_paused):
    outbox_to(Slow(), TIMEOUT=20).server.seconds = 1
    find, looks = due.find, []
    monkeypatch.setattr(due, "find", lambda *a: looks.append(time.sleep(0.1)) or find(*a))
    transport_state.set_fields("default", paused=is_paused)
    queue()
    ends_at = time.monotonic() + 1.2
    Worker().run(forever=True, stop=StopWhen(lambda: time.monotonic() > ends_at))
    assert len(looks) <= 4


def test_one_look_that_stalls_does_not_blind_the_worker(smtp):
    (transport,) = Worker().transports
    transport._look()
    transport._looked_at, transport._look_took = time.monotonic() - 6, 10
    queue()
    transport.step(lambda: True)
    assert transport.routes[0].has_mail
    transport.close(keep_one=False)


@pytest.mark.parametrize(("inline", "expected"), [(False, "sent"), (True, "queued")])
def test_a_task_waits_for_a_connection_that_outlasts_its_slice(outbox_to, inline, expected):
    outbox_to(RawSmtpServer(greeting=greets_late), TIMEOUT=20)
    mail = queue()
    Worker(inline=inline).run(time.monotonic() + 1)
    assert state(mail) == expected


def test_after_a_slow_connection_a_task_sends_for_as_long_as_that_took(outbox_to):
    def greets_later(connection):
        time.sleep(1.5)
        greets_late(connection)

    outbox_to(RawSmtpServer(greeting=greets_later), TIMEOUT=20, CONNECTIONS=1)
    backlog(2)

    def holds_up_the_second_mail(changes):
        if any(change.after == "claimed" for change in changes):
            time.sleep(1.1)

    Worker(observe=holds_up_the_second_mail).run(time.monotonic() + 1)
    assert states() == {"sent": 2}


def test_the_only_connection_allowed_is_left_to_other_workers(outbox_to):
    server = outbox_to(StatefulSmtpServer(), TIMEOUT=20, CONNECTIONS=1).server
    queue()
    Worker().run(keep_one=True)
    wait_for(lambda: "quit" in server.commands, seconds=10)


def test_a_task_finds_out_that_a_server_is_silent_and_then_leaves(outbox_to):
    outbox = outbox_to(RawSmtpServer(greeting=lambda connection: connection.recv(1)), TIMEOUT=1.5)
    queue()
    Worker().run(time.monotonic() + 1, stop=StopWhen(lambda: False))
    assert (holds()["*"].tries, outbox.server.connections <= 2) == (1, True)


def test_an_idle_worker_keeps_one_connection(outbox_to, monkeypatch):
    server = outbox_to(StatefulSmtpServer(), TIMEOUT=20).server
    monkeypatch.setattr(loop, "LINGER", 0.1)
    backlog(8)
    Worker().run(forever=True, stop=StopWhen(lambda: "quit" in server.commands))
    wait_for(lambda: server.commands.count("quit") == server.connections - 1)
    senders._spares.popitem()[1].close()


def test_a_connection_that_nobody_uses_is_closed(outbox_to, monkeypatch):
    server = outbox_to(StatefulSmtpServer(), TIMEOUT=20).server
    monkeypatch.setattr(senders, "_HANG_UP_AFTER", 0.1)
    sender = senders.Sender(get_conf().transports["default"])
    sender.call(lambda: sender.connect(time.monotonic() + 20))
    wait_for(lambda: "quit" in server.commands, seconds=10)
    sender.close()


class NeverOpens(BaseEmailBackend):
    may_return = threading.Event()

    def open(self):
        self.may_return.wait(40)


def test_a_backend_that_never_opens_holds_its_transport(outbox_to):
    outbox_to(FlakySmtpServer(), BACKEND=f"{__name__}.NeverOpens", OPTIONS={}, TIMEOUT=0.1)
    mail = queue()
    Worker().run(stop=StopWhen(holds))
    NeverOpens.may_return.set()
    assert (state(mail), mail.tries) == ("queued", 0)
