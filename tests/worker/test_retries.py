from itertools import pairwise

from django_safe_mail import get_status
from django_safe_mail.actions import set_paused
from django_safe_mail.storage import clock
from django_safe_mail.testing import FlakySmtpServer
from django_safe_mail.worker import transport_state
from tests.support import PAT, SAM, events, fresh, last_report, queue, state
from tests.support.raw_smtp import RawSmtpServer


def test_always_451_backs_off_and_is_then_refused_with_the_reply(outbox_to, configure):
    outbox = outbox_to(RawSmtpServer(rcpt=b"451 4.3.0 later\r\n"))
    configure(RETRY_DELAYS="60, 600")
    mail = queue()
    for delay in (60, 600):
        outbox.deliver()
        waits = (fresh(mail).due_at - events(mail)[-1].at).total_seconds()
        assert delay - 1 < waits <= delay * 1.25
        outbox.advance(waits + 1)
    outbox.deliver()
    assert (state(mail), mail.tries, mail.recipients[0].reply) == ("refused", 3, "451 4.3.0 later")


def test_550_is_refused_at_once(smtp):
    smtp.server.will("refuse")
    mail = queue()
    smtp.deliver()
    assert (state(mail), mail.tries, last_report(mail)["phase"]) == ("refused", 1, "rcpt")


def test_doubt_is_never_retried(smtp):
    smtp.server.will("accept_then_close", "accept_then_garble", "drop")
    mails = [queue(f"{n}@example.com") for n in range(3)]
    for _ in range(5):
        smtp.reconcile()
        smtp.advance(86400)
    assert ({state(mail) for mail in mails}, len(smtp.inbox)) == ({"uncertain"}, 2)


def test_a_ten_minute_outage_costs_nothing_and_the_backlog_drains(smtp, configure):
    configure(RETRY_DELAYS=[])
    smtp.server.stop()
    mails, pauses, began = [queue() for _ in range(30)], [], clock.now()
    while (clock.now() - began).total_seconds() < 600:
        smtp.reconcile()
        pauses.append(
            max(
                0,
                (transport_state.read("default").holds["*"].probe_at - clock.now()).total_seconds(),
            )
        )
        smtp.advance(pauses[-1])
    assert {state(mail) for mail in mails} == {"queued"}
    assert 50 < max(pauses) <= 60
    assert get_status().transports[0].waited_seconds >= 599
    smtp.server.start()
    smtp.reconcile()
    assert ({state(mail) for mail in mails}, len(smtp.inbox)) == ({"sent"}, 30)


def test_one_mail_that_breaks_the_connection_cannot_hold_the_rest(outbox_to):
    class Allergic(FlakySmtpServer):
        async def handle_RCPT(self, smtp, session, envelope, address, options):
            if address == SAM:
                return "421 closing"
            return await super().handle_RCPT(smtp, session, envelope, address, options)

    outbox = outbox_to(Allergic(), CONNECTIONS=1)
    poison, other = queue(SAM, priority=5), queue(PAT)
    for _ in range(2):
        outbox.deliver()
        outbox.advance(1.1)
    assert (state(poison), poison.retries, state(other)) == ("queued", 0, "sent")


def test_a_server_that_caps_connections_is_no_outage(outbox_to):
    outbox = outbox_to(server := RawSmtpServer())
    greeted = []

    def greet(connection):
        greeted.append(connection)
        connection.sendall(b"220 raw\r\n" if greeted.index(connection) < 2 else b"421 full\r\n")

    server.replies["greeting"] = greet
    for _ in range(30):
        queue()
    outbox.deliver()
    assert (len(outbox.inbox), transport_state.read("default").holds) == (30, {})


def test_a_paused_transport_holds_its_mail(smtp):
    set_paused("default", True, by="pat")
    mail = queue()
    smtp.reconcile()
    assert state(mail) == "queued"
    set_paused("default", False, by="pat")
    smtp.deliver()
    assert state(mail) == "sent"


def test_the_rate_holds_in_every_period_and_counts_retries(outbox_to, configure):
    outbox = outbox_to(FlakySmtpServer(), RATE=" 10 / Hour ")
    configure(RETRY_DELAYS=[1])
    outbox.server.will("defer", "defer")
    mails = [queue() for _ in range(20)]
    for _ in range(45):
        outbox.deliver()
        outbox.advance(190)
    tries = sorted(event.at for mail in mails for event in events(mail, "claimed"))
    assert (len(tries), len(outbox.inbox)) == (22, 20)
    assert min((b - a).total_seconds() for a, b in pairwise(tries[::10])) > 3600


def test_a_raised_rate_applies_at_once(outbox_to):
    slow = outbox_to(FlakySmtpServer(), RATE="100/d")
    for _ in range(5):
        queue()
    slow.deliver()
    fast = outbox_to(FlakySmtpServer(), RATE="1000/s")
    fast.deliver()
    assert (len(slow.inbox), len(fast.inbox)) == (3, 2)


def test_a_clock_that_is_set_back_a_little_does_not_renew_the_rate(outbox_to):
    outbox = outbox_to(FlakySmtpServer(), RATE="1/m")
    queue(PAT)
    queue(SAM)
    outbox.advance(10)
    outbox.deliver()
    outbox._ahead -= 4
    outbox.deliver()
    assert len(outbox.inbox) == 1


def test_a_batch_that_causes_faults_does_not_hold_up_later_mail(api):
    api.server.will(*["defer"] * 1000, to=SAM)  # a 429, which counts against the transport
    for _ in range(150):
        queue(SAM)
    queue(PAT)
    for _ in range(4):
        api.deliver()
        api.advance(5)
    assert api.server.copies(PAT) == 1
