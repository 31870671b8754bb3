"""A real process dies at each boundary. The judge is what the server accepted."""

import os
import signal
import threading

import pytest
from django.core.mail import EmailMessage

from django_safe_mail import resend, send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider, FlakySmtpServer, Outbox
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import PAT, events, queue, queue_message, state, wait_for
from tests.support.builders import report
from tests.support.project import Project, kill
from tests.support.raw_smtp import RawSmtpServer


class Kept:
    """A running server, lent to an outbox that must neither start nor stop it."""

    def __init__(self, server):
        self.transport = server.transport

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


def recover(project, after=241):
    with Outbox(Kept(project.server), TIMEOUT=20) as outbox:
        for _ in range(2):
            outbox.advance(after)
            outbox.reconcile()


@pytest.mark.parametrize(
    ("when", "function", "expected", "copies"),
    [
        ("before", "lifecycle.building.finish", "sent", 1),
        ("after", "lifecycle.building.finish", "sent", 1),
        ("before", "worker.recording.record", "sent", 1),
        ("before", "worker.senders.Pool.start", "uncertain", 0),
        ("before", "transports.smtp_conversation.Conversation._upload", "uncertain", 0),
        ("after", "transports.smtp_conversation.Conversation._upload", "uncertain", 1),
        ("before", "lifecycle.handoffs.report", "uncertain", 1),
        ("before", "announcements._send", "sent", 1),
    ],
    ids=[
        *("after rendering", "after storing it", "before the claim", "after the claim"),
        *("before the upload", "after the dot", "after the reply", "after the write"),
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        "reconcile_emails",
        pytest.param("email_worker", marks=pytest.mark.servers),
        pytest.param("qcluster", marks=pytest.mark.servers),
    ],
)
def test_a_kill_at_each_step(project, command, when, function, expected, copies):
    mail = send_later(report)
    process = project.start(command, fault=["SIGKILL", when, function])
    assert process.wait(30) == -signal.SIGKILL
    recover(project)
    wait_for(lambda: len(project.server.inbox) >= copies)
    assert (state(mail), len(project.server.inbox)) == (expected, copies)


def test_a_kill_in_mid_upload(transactional_db, enter, tmp_path):
    uploading, killed = threading.Event(), threading.Event()

    def stop_reading(connection):
        connection.sendall(b"354 go on\r\n")
        connection.recv(100)
        uploading.set()
        killed.wait()
        return b"354"

    project = enter(Project(RawSmtpServer(data=stop_reading), tmp_path))
    mail = queue_message(EmailMessage(to=[PAT], attachments=[("a.bin", bytes(15 * 2**20))]))
    process = project.start("reconcile_emails")
    wait_for(uploading.is_set)
    kill(process)
    killed.set()
    recover(project)
    assert (state(mail), project.server.inbox) == ("uncertain", [])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_during_a_replay(transactional_db, enter, tmp_path, when):
    project = enter(Project(FakeProvider(lookups=False), tmp_path))
    project.server.will("drop")
    mail = queue()

    with Outbox(Kept(project.server)) as outbox:
        outbox.deliver()
    fault = ["SIGKILL", when, "transports.base.Transport.send"]
    assert project.run("reconcile_emails", fault=fault) == -signal.SIGKILL
    assert state(mail) == "uncertain"
    recover(project)
    assert (state(mail), len(project.server.inbox)) == ("sent", 1)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_kill_during_a_sweep(project, when):
    mail = EmailAttemptFactory(state="claimed")
    EmailAttempt.objects.update(claim_expires_at=mail.created_at)
    fault = ["SIGKILL", when, "storage.sql.swap"]
    assert project.run("reconcile_emails", fault=fault) == -signal.SIGKILL
    recover(project)
    assert (state(mail), len(events(mail, "stale")), project.server.inbox) == ("uncertain", 1, [])


def test_a_builder_that_kills_its_worker_runs_out_of_tries(project, configure):
    configure(RETRY_DELAYS=[])
    mail = send_later(report)
    project.run(
        "reconcile_emails", fault=["SIGKILL", "before", "message.builder_call.BuilderCall.built"]
    )
    recover(project)
    assert (state(mail), project.server.inbox) == ("refused", [])


@pytest.mark.parametrize(
    ("server", "function"),
    [
        (FlakySmtpServer, "transports.smtp_conversation.Conversation._upload"),
        (lambda: FakeProvider(replays=False), "transports.http_wire.Connection.open"),
    ],
    ids=["smtp", "http"],
)
def test_a_frozen_worker_that_wakes_after_a_resend_sends_nothing(
    transactional_db, enter, tmp_path, server, function
):
    project = enter(Project(server(), tmp_path))
    project.transport["TIMEOUT"] = 2
    mail = queue()
    frozen = project.start("reconcile_emails", fault=["SIGSTOP", "before", function])
    os.waitpid(frozen.pid, os.WUNTRACED)
    with Outbox(Kept(project.server), WORKERS=2, TIMEOUT=20) as outbox:
        wait_for(lambda: outbox.reconcile() or state(mail) == "uncertain")
        again = resend(mail)
        outbox.deliver()
    os.kill(frozen.pid, signal.SIGCONT)
    assert frozen.wait(30) == 0
    assert (state(mail), state(again), len(project.server.inbox)) == ("dismissed", "sent", 1)
