"""What happens to mail from another database. tests/proof/test_copies.py makes real copies."""

from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.utils import timezone

from django_safe_mail import send_later
from django_safe_mail.models import EmailAttempt
from django_safe_mail.recovery import copies
from django_safe_mail.storage import origin
from django_safe_mail.testing.factories import EmailAttemptFactory
from django_safe_mail.worker import due
from tests.support import events, fresh, queue, state
from tests.support.builders import report

from .test_commands import run

on_postgresql = pytest.mark.skipif(connection.vendor != "postgresql", reason="Only it can tell.")


def copy_database():
    """As if all mail so far came from a server whose database and table have the same OIDs."""
    EmailAttempt.objects.update(origin=origin.stamp("default") + "1")


@on_postgresql
def test_held_mail_is_not_touched_while_new_mail_flows(api, configure):
    configure(PURPOSES={"hint": {"on_uncertain": "dismiss", "dismiss_after": 60}})
    api.server.will("drop")
    queue(purpose="hint")
    api.deliver()
    queue(), queue(expires_after=1), send_later(report), EmailAttemptFactory(state="claimed")
    copy_database()
    before = list(EmailAttempt.objects.order_by("pk").values())
    assert not due.anything_is_due(["default"])
    queue(subject="New")
    api.advance(600)
    api.reconcile()
    assert [arrival.subject for arrival in api.inbox] == ["New"]
    assert list(origin.held("default").order_by("pk").values()) == before


@on_postgresql
def test_moved_releases_it_all(smtp, monkeypatch):
    monkeypatch.setattr(copies, "_BATCH", 2)
    mails = [queue(), queue(), send_later(report)]
    copy_database()
    assert run("reconcile_emails", "--moved", "--dry-run") == (0, "3 would be released\n")
    assert run("reconcile_emails", "--moved") == (0, "3 released\n")
    assert run("reconcile_emails", "--moved") == (0, "No mail was held.\n")
    smtp.deliver()
    assert [(state(mail), events(mail)[0].kind) for mail in mails] == [("sent", "released")] * 3


@on_postgresql
def test_restored_touches_only_the_backups_mail(api):
    old, scheduled = queue(), queue(send_at=timezone.now() + timedelta(days=1))
    copy_database()
    new = queue()
    assert run("reconcile_emails", "--restored", "--dry-run") == (0, "1 would become uncertain\n")
    assert run("reconcile_emails", "--restored") == (0, "1 uncertain, 1 released\n")
    api.advance(timedelta(days=1, minutes=1))
    api.reconcile()
    assert [state(mail) for mail in (old, scheduled, new)] == ["uncertain", "sent", "sent"]
    assert fresh(old).provider_checks == 1


@on_postgresql
def test_an_earlier_move_does_not_hide_a_physical_restore(smtp):
    EmailAttemptFactory(state="sent")
    copy_database()
    spared = queue()
    assert run("reconcile_emails", "--restored", "--dry-run") == (0, "Nothing to do.\n")
    run("reconcile_emails", "--moved")
    assert run("reconcile_emails", "--restored") == (0, "1 uncertain\n")
    assert state(spared) == "uncertain"


@on_postgresql
def test_nor_does_a_move_that_held_nothing_and_was_never_declared(smtp):
    EmailAttemptFactory(state="sent")
    copy_database()
    queue()
    smtp.deliver()
    smtp.advance(timedelta(days=2))
    queue()
    assert run("reconcile_emails", "--restored") == (0, "1 uncertain\n")


def test_a_database_is_either_moved_or_restored():
    with pytest.raises(CommandError, match=r"not allowed with|either"):
        call_command("reconcile_emails", moved=True, restored=True)


def test_cron_is_told_for_as_long_as_a_transport_fails(smtp):
    smtp.server.stop()
    queue()
    for _ in range(2):
        assert "'default' has been failing" in run("reconcile_emails")[1]
    assert run("reconcile_emails", "--verbosity=0") == (0, "")
    smtp.server.start()
    smtp.advance(700)
    assert (run("reconcile_emails"), len(smtp.inbox)) == ((0, ""), 1)
