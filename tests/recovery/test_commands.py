import json
from datetime import timedelta
from io import StringIO

from django.core.management import CommandError, call_command
from django.utils import timezone

from django_safe_mail import get_status, resend, send_later
from django_safe_mail.models import EmailAttempt, State
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import PAT, SAM, queue, state
from tests.support.builders import report


class Terminal(StringIO):
    def isatty(self):
        return True


def run(*arguments, kind=StringIO):
    """The exit code and the output."""
    try:
        call_command(*arguments, stdout=(output := kind()))
    except CommandError as error:
        return error.returncode, output.getvalue()
    return 0, output.getvalue()


def test_reconcile_is_quiet_under_cron_until_there_is_news(smtp):
    queue()
    assert run("reconcile_emails") == (0, "")
    smtp.server.will("drop")
    queue()
    assert run("reconcile_emails") == (0, "1 uncertain\n")
    assert len(smtp.inbox) == 1


def test_reconcile_shows_progress_on_a_terminal(smtp):
    queue()
    assert run("reconcile_emails", kind=Terminal)[1].count("\r1 sent") == 2


def test_a_step_that_fails_stops_no_other_and_sets_the_exit_code(smtp, monkeypatch):
    monkeypatch.setattr("django_safe_mail.recovery.alerts.alert_admins", lambda: 1 / 0)
    queue()
    assert (run("reconcile_emails")[0], len(smtp.inbox)) == (1, 1)


def test_a_dry_run_changes_nothing(smtp):
    assert run("reconcile_emails", "--dry-run") == (0, "Nothing to do.\n")
    EmailAttemptFactory(state="claimed")
    queue()
    queue(expires_after=1)
    smtp.advance(300)
    before = list(EmailAttempt.objects.values())
    lines = run("reconcile_emails", "--dry-run")[1].splitlines()
    assert lines == ["1 would become uncertain", "1 would expire", "1 due to be sent"]
    assert run("reconcile_emails", "--dry-run", "--restored")[1] == "3 would become uncertain\n"
    assert (list(EmailAttempt.objects.values()), smtp.inbox) == (before, [])


def test_after_a_restore_nothing_that_may_have_gone_goes_again(api):
    api.server.will("drop")
    doubtful = queue()
    api.deliver()
    at_risk = [doubtful, queue(), send_later(report), EmailAttemptFactory(state="claimed")]
    scheduled = queue(send_at=timezone.now() + timedelta(days=1))
    assert run("reconcile_emails", "--restored") == (0, "3 uncertain\n")
    api.reconcile()
    assert ({state(mail) for mail in at_risk}, state(scheduled)) == ({"uncertain"}, "queued")
    assert not api.inbox
    resend(at_risk[2])
    api.deliver()
    assert [arrival.subject for arrival in api.inbox] == ["Report"]


def test_status_exits_1_for_doubt_and_for_mail_that_has_waited_too_long(smtp):
    queue()
    assert run("email_status")[0] == 0
    smtp.advance(901)
    code, output = run("email_status")
    assert (code, "OVERDUE, NO WORKER" in output, "NO SWEEP" in output) == (1, True, True)
    smtp.reconcile()
    code, output = run("email_status")
    assert (code, "NO SWEEP" in output) == (0, False)
    EmailAttemptFactory(state="uncertain")
    assert run("email_status")[0] == 1


def test_status_has_the_figures_and_no_personal_data(smtp):
    for each in State:
        EmailAttemptFactory(state=each, subject="Private", to=[PAT])
    figures = json.loads(run("email_status", "--json")[1])
    assert set(figures["unsettled"].values()) == set([*figures["outcomes"].values()][-1].values())
    assert (figures["unsettled"]["queued"], figures["seconds"]["handoff"]["count"]) == (1, 1)
    assert figures["healthy"] is get_status().healthy is False
    for output in (json.dumps(figures), run("email_status")[1]):
        assert "Private" not in output
        assert "@" not in output


def test_status_prints_one_mails_history(smtp):
    smtp.server.will("refuse", to=SAM)
    mail = queue(SAM, key="order-1")
    smtp.deliver()
    code, output = run("email_status", " order-1 ")
    assert (code, "code=550" in output, "@" in output) == (0, True, False)
    (history,) = json.loads(run("email_status", str(mail.pk).upper(), "--json")[1])
    assert [event["event"] for event in history["events"]] == ["claimed", "reported"]
    assert run("email_status", "unknown")[0] == 2


def test_status_summarises_a_big_mailing(smtp):
    EmailAttemptFactory.create_batch(20, key="news")
    EmailAttemptFactory(key="Néws")  # MySQL takes it for the same
    assert len(json.loads(run("email_status", "news", "--json")[1])) == 20
    EmailAttemptFactory(key="news", state="sent")
    lines = run("email_status", "news")[1].splitlines()
    assert [line.split() for line in lines[2:]] == [["queued", "20"], ["sent", "1"]]
    figures = json.loads(run("email_status", "news", "--json")[1])
    assert figures == {"total": 21, "states": {"queued": 20, "sent": 1}}


def test_status_names_the_transport_that_made_each_try(smtp, configure):
    backup = smtp.server.transport() | {"LIVE_IN_TESTS": True}
    down = backup | {"OPTIONS": backup["OPTIONS"] | {"use_tls": True}, "FALLBACK": "backup"}
    configure(TRANSPORTS={"default": down, "backup": backup})
    mail = queue()
    smtp.deliver()
    assert "transport=backup verdict=accepted" in run("email_status", str(mail.pk))[1]


def test_status_says_that_the_staging_guard_is_on(smtp, configure):
    assert "staging guard" not in run("email_status")[1]
    configure(REDIRECT_TO="qa@corp.example")
    assert "staging guard is on" in run("email_status")[1]
