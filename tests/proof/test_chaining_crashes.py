"""A real worker dies with an envelope sent ahead. One mail at most is in doubt."""

import signal

import pytest

from django_safe_mail.models import EmailAttempt
from tests.support import wait_for
from tests.support.project import Project
from tests.support.stateful_smtp import StatefulSmtpServer
from tests.worker.support import arrived_once, backlog, states
from tests.worker.test_crashes import recover

pytestmark = pytest.mark.servers


@pytest.mark.parametrize(
    ("when", "function", "arrived"),
    [
        ("after", "transports.smtp_conversation.Conversation._upload", 4),
        ("after", "transports.smtp_chaining.check_alignment", 4),
        ("before", "lifecycle.handoffs.report", 4),
        ("before", "transports.smtp_chaining.await_envelope", 3),
        ("after", "transports.smtp_chaining.await_envelope", 3),
    ],
    ids=[
        *("after the dot and the envelope", "after their replies", "before the next claim"),
        *("after the next claim", "before the next content"),
    ],
)
def test_a_kill_at_each_step(transactional_db, enter, tmp_path, when, function, arrived):
    project = enter(Project(server := StatefulSmtpServer(), tmp_path))
    project.transport["CONNECTIONS"] = 1
    backlog(4)
    assert project.run("reconcile_emails", fault=["SIGKILL", when, function]) == -signal.SIGKILL
    wait_for(lambda: server.chained)
    assert len(server.inbox) == 1
    recover(project)
    assert (states(), arrived_once(server)) == ({"uncertain": 1, "sent": 3}, arrived)
    for mail in EmailAttempt.objects.filter(state="sent"):
        assert server.copies(mail.recipients[0].address) == 1
