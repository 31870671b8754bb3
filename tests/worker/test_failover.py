"""Only mail that is certainly unsent takes a fallback."""

import time

import pytest
from django.conf import settings
from django.core import checks
from django.core.mail import EmailMessage

from django_safe_mail.actions import set_paused
from django_safe_mail.testing import FakeProvider
from django_safe_mail.worker.loop import Worker
from tests.support import PAT, SAM, events, fresh, queue, queue_message, state
from tests.support.raw_smtp import RawSmtpServer

from .support import (
    SHOP,
    UNHEARD_OF,
    Picky,
    StopWhen,
    arrived_once,
    backlog,
    greets_late,
    holds,
    queue_from,
    states,
    suspended,
)


@pytest.fixture
def with_fallback(outbox_to, enter, configure):
    def set_up(own, *fallbacks):
        outbox = outbox_to(own, TIMEOUT=20)
        transports = dict(settings.SAFE_MAIL["TRANSPORTS"])
        for earlier, name, server in zip(
            ["default", "backup"], ["backup", "last"], fallbacks, strict=False
        ):
            transports[earlier] |= {"FALLBACK": name}
            transports[name] = enter(server).transport() | {"LIVE_IN_TESTS": True}
        configure(TRANSPORTS=transports)
        return outbox, *fallbacks

    return set_up


def routes(mail):
    return [event.detail["transport"] for event in events(mail, "claimed")]


def test_an_outage_sends_mail_by_the_fallback_until_a_probe_succeeds(with_fallback):
    outbox, backup = with_fallback(Picky(), Picky())
    outbox.server.stop()
    first = queue()
    backlog(20)
    outbox.deliver()
    assert (arrived_once(backup), fresh(first).transport, routes(first)) == (
        21,
        "default",
        ["backup"],
    )
    outbox.server.start()
    outbox.advance(60)
    probe = queue(SAM)
    outbox.deliver()
    backlog(5, name="later")
    outbox.deliver()
    assert (routes(probe), arrived_once(outbox.server), len(backup.inbox)) == (["default"], 6, 21)


def test_a_held_sender_falls_back_at_once_and_others_stay(with_fallback):
    own = Picky(lambda sender, to: sender == "new@example.com" and UNHEARD_OF)
    outbox, backup = with_fallback(own, Picky())
    backlog(12, "new@example.com", "held")
    backlog(3)
    outbox.deliver()
    assert (states(), arrived_once(own), arrived_once(backup)) == ({"sent": 15}, 3, 12)


def test_the_probe_is_the_least_urgent_mail_that_is_not_sensitive(with_fallback, configure):
    outbox, backup = with_fallback(Picky(suspended), Picky())
    configure(PURPOSES={"reset": {"sensitive": True}})
    backlog(4)
    outbox.deliver()
    outbox.advance(600)
    mails = [queue(priority=5), queue(SAM, priority=1), queue(purpose="reset", priority=-5)]
    outbox.deliver()
    assert [routes(mail) for mail in mails] == [["backup"], ["default", "backup"], ["backup"]]
    assert len(backup.inbox) == 7


def test_sensitive_mail_probes_if_the_fallback_holds_its_sender(with_fallback, configure):
    outbox, _ = with_fallback(Picky(), Picky(suspended))
    configure(PURPOSES={"reset": {"sensitive": True}})
    outbox.server.stop()
    for number in range(4):
        queue_from(SHOP, f"{number}@example.com", purpose="reset")
    outbox.deliver()
    assert (list(holds()), list(holds("backup"))) == (["*"], [SHOP])
    outbox.server.start()
    outbox.advance(600)
    outbox.deliver()
    assert arrived_once(outbox.server) == 4


def test_sensitive_mail_probes_once_the_fallback_has_put_it_off(with_fallback, configure):
    outbox, backup = with_fallback(Picky(), Picky(lambda sender, to: "450 4.2.0 Greylisted"))
    configure(PURPOSES={"reset": {"sensitive": True}})
    outbox.server.stop()
    mail = queue(purpose="reset")
    outbox.deliver()
    outbox.server.start()
    outbox.advance(600)
    outbox.deliver()
    assert (routes(mail), state(mail), backup.inbox) == (["backup", "default"], "sent", [])


def hangs_up_late(connection):
    time.sleep(3)
    raise ConnectionError


@pytest.mark.django_db(transaction=True)
def test_a_task_that_waited_for_one_connection_waits_for_the_fallbacks_too(
    with_fallback, monkeypatch
):
    monkeypatch.setattr("django_safe_mail.worker.loop._MOST_AFTER_CONNECTING", 1)
    with_fallback(RawSmtpServer(greeting=hangs_up_late), RawSmtpServer(greeting=greets_late))
    mail = queue()
    Worker().run(time.monotonic() + 1)
    assert (routes(mail), state(mail)) == (["backup"], "sent")


@pytest.mark.django_db(transaction=True)
def test_a_probe_leaves_a_slow_fallback_the_time_to_connect(with_fallback):
    own = RawSmtpServer(greeting=hangs_up_late)
    with_fallback(own, RawSmtpServer(greeting=greets_late))
    mail = queue()
    Worker().run(stop=StopWhen(lambda: state(mail) == "sent"))
    assert (routes(mail), own.connections) == (["backup"], 1)


def test_uncertain_mail_never_moves(with_fallback):
    outbox, backup = with_fallback(Picky(), FakeProvider())
    outbox.server.will("drop")
    mail = queue()
    outbox.deliver()
    outbox.server.stop()
    queue(SAM)
    for _ in range(3):
        outbox.reconcile()
        outbox.advance(3600)
    assert (state(mail), backup.copies(PAT), backup.copies(SAM)) == ("uncertain", 0, 1)


def test_doubt_on_the_fallback_is_replayed_there(with_fallback):
    outbox, backup = with_fallback(FakeProvider(), FakeProvider(lookups=False))
    outbox.server.stop()
    backup.will("accept_then_close")
    mail = queue()
    outbox.deliver()
    outbox.server.start()
    outbox.advance(60)
    outbox.reconcile()
    assert (state(mail), outbox.inbox, len(backup.inbox)) == ("sent", [], 1)


def test_mail_that_the_fallback_cannot_send_as_written_waits(with_fallback):
    outbox, backup = with_fallback(FakeProvider(), Picky())
    outbox.server.stop()
    message = EmailMessage(to=[SAM])
    message.template_id = "welcome"
    templated, plain = queue_message(message), queue()
    outbox.deliver()
    assert (state(templated), state(plain), backup.copies(SAM)) == ("queued", "sent", 0)
    outbox.server.start()
    outbox.advance(60)
    outbox.deliver()
    assert (state(templated), outbox.server.copies(SAM)) == ("sent", 1)


@pytest.mark.parametrize("paused", ["default", "backup"])
def test_a_pause_is_no_failure_and_is_kept(with_fallback, paused):
    outbox, backup = with_fallback(Picky(), Picky())
    outbox.server.stop()
    set_paused(paused, True, by="pat")
    mail = queue()
    outbox.deliver()
    assert (state(mail), backup.offered) == ("queued", [])


def test_a_fallback_has_a_fallback_and_is_probed_too(with_fallback):
    outbox, backup, last = with_fallback(Picky(), Picky(), Picky())
    outbox.server.stop()
    backup.stop()
    queue()
    outbox.deliver()
    assert len(last.inbox) == 1
    backup.start()
    outbox.advance(60)
    queue()
    outbox.deliver()
    assert (len(backup.inbox), len(last.inbox), holds("backup")) == (1, 1, {})


@pytest.mark.parametrize(
    ("transports", "number", "text"),
    [
        (
            {"default": {"FALLBACK": "b"}, "b": {"FALLBACK": " Default"}},
            "E008",
            "b -> default -> b",
        ),
        ({"default": {"FALLBACK": "default"}}, "E008", "default -> default"),
        ({"default": {"FALLBACK": "bakup"}, "backup": {}}, "E002", "Did you mean 'backup'?"),
    ],
)
def test_a_bad_fallback_is_a_check_error(override, transports, number, text):
    override(SAFE_MAIL={"TRANSPORTS": transports})
    (problem,) = checks.run_checks(tags=["django_safe_mail"])
    assert problem.id.endswith(number)
    assert text in f"{problem.msg} {problem.hint}"
