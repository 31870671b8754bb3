"""Subclasses of Django's SMTP backend, as projects write them."""

import smtplib
from contextlib import suppress

import pytest
from django.core.mail.backends.smtp import EmailBackend

from tests.support import PAT, SAM, last_report, queue, state, statuses

KIM = "kim@example.com"


class Filtering(EmailBackend):
    def send_messages(self, messages):
        for message in messages:
            message.to = [address for address in message.to if address != KIM]
        return super().send_messages(messages)


class OwnConnection(EmailBackend):
    def open(self):
        if self.connection:
            return False
        self.connection = smtplib.SMTP(self.host, self.port, "client.test")
        return True


class Both(Filtering, OwnConnection):
    pass


class OneAtATime(EmailBackend):
    def _send(self, message):
        for address in message.to:
            self.connection.sendmail(message.from_email, address, f"To: {address}\n\n.Hi.\n")
        return True


class TriesAgain(EmailBackend):
    def send_messages(self, messages):
        try:
            return super().send_messages(messages)
        except OSError:
            self.close()
            return super().send_messages(messages)


class OutOfSight(EmailBackend):
    def open(self):
        return False

    def send_messages(self, messages):
        with smtplib.SMTP(self.host, self.port, "client.test") as client:
            client.sendmail("shop@example.com", messages[0].to, "Subject: Hello\n\nHi.")
        return 1


class FallsBack(OutOfSight):
    open = EmailBackend.open

    def send_messages(self, messages):
        with suppress(OSError):
            return EmailBackend.send_messages(self, messages)
        return super().send_messages(messages)


@pytest.fixture
def use(smtp, configure):
    def use_backend(backend):
        entry = {"BACKEND": f"{__name__}.{backend.__name__}", "LIVE_IN_TESTS": True}
        configure(TRANSPORTS={"default": smtp.server.transport() | entry | {"CONNECTIONS": 1}})
        return smtp

    return use_backend


@pytest.mark.parametrize("backend", [Filtering, OwnConnection, Both])
def test_it_keeps_the_benefit_of_phases(use, backend):
    outbox = use(backend)
    acts = ["accept", "defer", "refuse", "accept_then_close", "refuse_account", "accept"]
    for n, act in enumerate(acts):
        outbox.server.will(act, act, to=f"{n}@example.com")
    mails = [queue(f"Name <{n}@example.com>") for n in range(6)]
    outbox.deliver()
    outbox.deliver()
    assert [state(mail) for mail in mails[:3]] == ["sent", "queued", "refused"]
    assert mails[0].recipients[0].provider_id == "Q1"
    assert [last_report(mail)["verdict"] for mail in mails[3:]] == [
        *("unknown", "unexplained", "accepted")
    ]


@pytest.mark.parametrize(("act", "expected"), [("refuse", "refused"), ("defer", "queued")])
def test_a_filtered_recipient_causes_no_doubt(use, act, expected):
    outbox = use(Filtering)
    outbox.server.will(act)
    mail = queue(KIM, PAT)
    outbox.deliver()
    assert (state(mail), outbox.inbox) == (expected, [])


def test_a_retry_goes_only_to_those_who_were_deferred(use):
    outbox = use(Filtering)
    outbox.server.will("defer", to=SAM)
    mail = queue(PAT, SAM, KIM)
    outbox.deliver()
    outbox.advance(100)
    outbox.deliver()
    assert (state(mail), [arrival.recipients for arrival in outbox.inbox]) == (
        "sent",
        [[PAT], [SAM]],
    )


def test_a_bad_address_does_not_refuse_those_whom_the_backend_never_reached(use):
    outbox = use(OneAtATime)
    outbox.server.will("refuse", to=PAT)
    mail = queue(PAT, SAM)
    outbox.deliver()
    assert statuses(mail) == {PAT: "refused", SAM: "accepted"}
    assert [arrival.body for arrival in outbox.inbox] == [".Hi.\n"]


@pytest.mark.parametrize(
    ("acts", "expected"),
    [
        (["accept_then_close"], "uncertain"),
        (["refuse_account", "accept"], "sent"),
        (["refuse_account", "accept_then_close"], "uncertain"),
    ],
)
def test_its_own_retry_gives_no_second_copy(use, acts, expected):
    outbox = use(TriesAgain)
    outbox.server.will(*acts)
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == (expected, 1)


@pytest.mark.parametrize(
    ("backend", "acts", "expected"),
    [
        (OutOfSight, ["accept"], "sent"),
        (OutOfSight, ["accept_then_close"], "uncertain"),
        (FallsBack, ["defer", "accept"], "uncertain"),
        (FallsBack, ["defer", "accept_then_close"], "uncertain"),
    ],
)
def test_what_we_did_not_see_is_never_taken_for_unsent(use, backend, acts, expected):
    outbox = use(backend)
    outbox.server.will(*acts)
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == (expected, 1)
