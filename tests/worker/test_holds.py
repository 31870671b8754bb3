"""The breaker: no backlog is lost to a fault of the account, or turned into doubt."""

import asyncio
import time
from threading import Event

import pytest
from django.db import connection, transaction
from django.db.models import Max

from django_safe_mail import cancel, mail_options
from django_safe_mail.conf import get_conf
from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import clock
from django_safe_mail.testing import FakeProvider, FlakySmtpServer
from django_safe_mail.worker import senders
from django_safe_mail.worker.limits import Lease
from django_safe_mail.worker.loop import Worker
from tests.support import PAT, at_once, fresh, queue, state, wait_for
from tests.support.apis import FakeApi
from tests.support.raw_smtp import RawSmtpServer

from .support import (
    SHOP,
    UNHEARD_OF,
    Picky,
    arrived_once,
    backlog,
    dislikes_bad_addresses,
    holds,
    queue_from,
    run_for,
    states,
    suspended,
)


@pytest.fixture
def picky(outbox_to):
    return lambda objects, **transport: outbox_to(Picky(objects), TIMEOUT=20, **transport)


def to_next_probe(outbox):
    (hold,) = holds().values()
    outbox.advance(pause := max(0, (hold.probe_at - clock.now()).total_seconds()))
    outbox.deliver()
    return round(pause)


def test_a_suspended_account_loses_nothing_and_all_goes_once_it_is_mended(picky, configure):
    outbox = picky(suspended)
    configure(RETRY_DELAYS=[3600])
    backlog(40)
    outbox.deliver()
    tried = len(outbox.server.offered)
    pauses = [to_next_probe(outbox) for _ in range(12)]
    assert pauses[3:] == [8, 16, 32, 64, 128, 256, 512, 600, 600]
    assert len(outbox.server.offered) == tried + 12
    assert states() == {"queued": 40}
    assert EmailAttempt.objects.aggregate(most=Max("retries")) == {"most": 0}
    outbox.server.objects = None
    to_next_probe(outbox)
    assert (states(), arrived_once(outbox.server), holds()) == ({"sent": 40}, 40, {})


def test_a_site_that_sends_one_mail_an_hour_loses_none(picky, configure):
    outbox = picky(suspended)
    configure(RETRY_DELAYS=[60, 60, 60])
    for hour in range(3):
        queue(f"{hour}@example.com")
        run_for(outbox, 3600, 600)
    outbox.server.objects = None
    to_next_probe(outbox)
    assert states() == {"sent": 3}


def test_one_unverified_sender_holds_up_no_other(picky):
    outbox = picky(lambda sender, to: sender.lower() == "new@example.com" and UNHEARD_OF)
    backlog(120, "New@example.com", "held")
    backlog(5)
    outbox.deliver()
    assert (states(), list(holds())) == ({"queued": 120, "sent": 5}, ["new@example.com"])


def test_when_each_mail_has_a_sender_of_its_own_the_transport_is_held(picky):
    outbox = picky(suspended, CONNECTIONS=1)
    for n in range(20):
        queue_from(f"bounce-{n}@example.com", PAT)
    outbox.deliver()
    assert (list(holds()), len(outbox.server.offered)) == (["*"], 5)


def test_a_held_transport_is_probed_with_a_sender_that_was_never_refused(picky):
    outbox = picky(lambda sender, to: sender != SHOP and UNHEARD_OF, CONNECTIONS=1)
    for n in range(5):
        queue_from(f"{n}@example.com", PAT, priority=1)
    good = queue()
    backlog(5, "0@example.com")
    outbox.deliver()
    to_next_probe(outbox)
    assert state(good) == "sent"


def test_sixty_bad_addresses_with_a_known_reply_hold_up_nobody(smtp):
    smtp.server.will(*["refuse"] * 60)
    backlog(70)
    smtp.deliver()
    assert (states(), holds()) == ({"refused": 60, "sent": 10}, {})


def test_greylisting_is_no_reason_for_a_hold(smtp):
    smtp.server.will(*["defer"] * 20)
    backlog(25)
    smtp.deliver()
    assert (states(), holds()) == ({"queued": 20, "sent": 5}, {})


def test_behind_bad_addresses_in_unknown_words_new_mail_probes_within_30_seconds(picky):
    outbox = picky(dislikes_bad_addresses)
    backlog(60, name="bad")
    outbox.deliver()
    for _ in range(8):
        to_next_probe(outbox)
    good = queue()
    outbox.advance(30)
    outbox.deliver()
    assert state(good) == "sent"


def test_bad_addresses_stop_renewing_the_hold_once_other_mail_goes(picky):
    outbox = picky(dislikes_bad_addresses)
    backlog(5, name="bad")
    outbox.deliver()
    queue()
    to_next_probe(outbox)
    assert (states(), holds()) == ({"queued": 5, "sent": 1}, {})


def test_other_mails_success_never_makes_a_refusal_final(picky):
    outbox = picky(dislikes_bad_addresses)
    customers = queue("bad@example.com")
    for n in range(12):
        queue(f"staff{n}@example.com")
        run_for(outbox, 300, 300)
    assert state(customers) == "queued"
    outbox.server.objects = None
    outbox.advance(fresh(customers).due_at - clock.now())
    outbox.deliver()
    assert state(customers) == "sent"


def test_a_sender_with_no_mail_left_is_forgotten(picky):
    outbox = picky(suspended)
    for _ in range(4):
        queue(expires_after=60)
    outbox.deliver()
    assert holds()
    outbox.advance(3600)
    outbox.reconcile()
    assert (states(), holds()) == ({"expired": 4}, {})


def test_a_server_that_never_answers_leaves_few_in_doubt_and_then_one_at_a_time(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), CONNECTIONS=4, TIMEOUT=20)
    outbox.server.will(*["accept_then_close"] * 100)
    backlog(100)
    outbox.deliver()
    assert 4 <= (in_doubt := states()["uncertain"]) <= 8
    for _ in range(3):
        to_next_probe(outbox)
    assert states() == {"uncertain": in_doubt + 3, "queued": 97 - in_doubt}


def test_a_worker_probes_once_the_one_whose_turn_it_was_has_died(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), WORKERS=2, TIMEOUT=20)
    Lease("default", "deliver", limit=2).take()
    outbox.server.stop()
    backlog(5)
    worker = Worker(inline=True)
    worker.run()
    outbox.server.start()
    outbox.advance(2)  # the probe is due, and the dead worker's lease still stands
    worker.run()
    assert (states(), len(holds())) == ({"queued": 5}, 1)
    outbox.advance(60)
    worker.run()
    assert states() == {"sent": 5}


def test_a_worker_that_joins_never_takes_over_the_probing(smtp):
    workers = [Lease("default", "deliver", limit=8) for _ in range(8)][::-1]
    latest = [worker.take() for worker in workers][-1]
    assert [worker.share(latest)[0] for worker in workers] == list(range(8))


def test_no_probe_goes_while_another_worker_waits_for_an_answer(smtp):
    smtp.server.stop()
    mail = queue()
    smtp.deliver()
    smtp.server.start()
    smtp.advance(60)
    (other := Lease("default", "deliver")).take(stalled=1)
    smtp.deliver()
    assert state(mail) == "queued"
    other.release()
    smtp.deliver()
    assert state(mail) == "sent"


@pytest.mark.django_db(transaction=True)
def test_mail_that_an_open_cancel_has_locked_is_passed_over_for_a_probe(smtp):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")
    smtp.server.stop()
    other = queue()
    with mail_options(key="mailing", priority=1):
        backlog(5)
    smtp.deliver()
    smtp.server.start()
    smtp.advance(60)
    with transaction.atomic():
        cancel("mailing")
        at_once(1, lambda number: Worker(inline=True).run(time.monotonic() + 10))
    assert (state(other), len(smtp.inbox)) == ("sent", 1)


def test_a_connection_that_was_begun_later_does_not_excuse_one_that_fails(outbox_to):
    turn_away = [Event(), Event()]
    waiting = list(turn_away)

    def hangs_up_when_told(connection):
        waiting.pop(0).wait(20)
        raise ConnectionError

    outbox_to(RawSmtpServer(greeting=hangs_up_when_told), TIMEOUT=20)
    pool = senders.Pool(get_conf().transports["default"], 3, lambda reply: None)
    pool.grow_to(1)
    wait_for(lambda: len(waiting) == 1)
    pool.grow_to(2)
    turn_away[0].set()
    wait_for(lambda: any(opening.reply.done() for opening in pool.opening.values()))
    fault = pool.collect_opened()
    turn_away[1].set()
    pool.close_idle(keep_one=False)
    assert fault.verdict == "fault"


def test_an_api_that_answers_503_is_probed_as_slowly_as_one_that_never_answers(outbox_to):
    outbox = outbox_to(api := FakeApi("gateway"), TIMEOUT=20, CONNECTIONS=1)
    api.on_send = lambda request: request.reply(503, {})
    backlog(12)
    outbox.deliver()
    assert [to_next_probe(outbox) for _ in range(8)][-2:] == [64, 128]


def test_where_replays_settle_the_doubt_mail_keeps_moving(outbox_to):
    outbox = outbox_to(FakeProvider(lookups=False), TIMEOUT=20, CONNECTIONS=2)
    outbox.server.will(*["accept_then_close"] * 20)
    backlog(25)
    outbox.deliver()
    assert (arrived_once(outbox.server), holds()) == (25, {})


def test_a_success_does_not_cut_short_the_pause_that_a_server_asked_for(outbox_to):
    class Throttles(FakeProvider):
        def handle(self, request):
            if b"bad@" in request.body:
                return request.reply(429, {}, {"Retry-After": "300"})
            wait_for_hold.wait(20)
            return super().handle(request)

    wait_for_hold = Event()
    outbox_to(Throttles(), TIMEOUT=30, CONNECTIONS=2)
    good, _ = queue(priority=1), queue("bad@example.com")
    Worker(inline=True, observe=lambda changes: holds() and wait_for_hold.set()).run()
    assert state(good) == "sent"
    assert (holds()["*"].probe_at - clock.now()).total_seconds() > 250


def test_a_narrowed_pool_widens_again(smtp, monkeypatch):
    pool = senders.Pool(get_conf().transports["default"], 3, lambda reply: None)
    pool._narrow_to(1)
    pool.grow_to(3)
    assert len(pool) == 1
    monkeypatch.setattr(senders, "_HANG_UP_AFTER", 0)
    pool.grow_to(3)
    assert len(pool) == 3
    pool.close_idle(keep_one=False)


def test_a_limit_on_mails_at_once_narrows_the_pool_and_costs_nothing(outbox_to, configure):
    class ThreeAtOnce(FlakySmtpServer):
        at_once = 0

        async def handle_DATA(self, *arguments):
            if self.at_once == 3:
                return "432 4.3.2 Concurrent connections limit exceeded"
            self.at_once += 1
            await asyncio.sleep(0.02)
            self.at_once -= 1
            return await super().handle_DATA(*arguments)

    outbox = outbox_to(ThreeAtOnce(), TIMEOUT=20)
    configure(RETRY_DELAYS=[])
    backlog(40)
    outbox.deliver()
    assert (states(), arrived_once(outbox.server)) == ({"sent": 40}, 40)
    assert sum(EmailAttempt.objects.values_list("tries", flat=True)) < 50
