import re

import pytest

from django_safe_mail.storage import clock
from django_safe_mail.transports.types import Fate
from django_safe_mail.worker import transport_state
from tests.support import PAT, queue, state

from .support import hear, report, url, words


@pytest.fixture
def overview(reviewer):
    return lambda: words(reviewer.get(url("overview")))


def test_an_empty_outbox_has_an_overview(overview):
    page = overview()
    assert "0 Needs review" in page
    assert "From created to hand-off — — — 0" in page


def test_it_counts_outcomes_duplicates_and_times(make, reviewer):
    hear(make("sent", to=[PAT], key="k"), PAT, Fate.DELIVERED)
    queue(PAT, key="k")
    for name in ("sent", "refused", "uncertain"):
        make(name)
    response = reviewer.get(url("overview"))
    assert "<title>Sent: 2</title>" in response.text
    assert "<title>Refused: 1</title>" in response.text
    assert "1 Needs review" in words(response)
    assert "1 duplicate was suppressed" in words(response)
    assert [figures.count for _, figures in response.context["clocks"]] == [2, 2, 1]


def test_the_chart_is_drawn_alike_in_a_language_with_decimal_commas(make, reviewer, override):
    override(LANGUAGE_CODE="de", USE_THOUSAND_SEPARATOR=True)
    make("sent")
    assert 'y="16.0%" height="84.0%"' in reviewer.get(url("overview")).text


def test_pausing_holds_mail_until_it_is_resumed(smtp, reviewer):
    def press(button):
        return reviewer.post(url("pause"), {"transport": "default", button: ""}, follow=True)

    assert "Paused by reviewer" in words(press("pause"))
    mail = queue()
    smtp.deliver()
    assert state(mail) == "queued"
    assert "“default” is paused, so its email waits." in words(reviewer.get(url("changelist")))
    assert report(press("resume")) == ["“default” is no longer paused."]
    smtp.deliver()
    assert state(mail) == "sent"


def test_only_a_post_for_a_known_transport_pauses(reviewer):
    assert reviewer.get(url("pause"), {"transport": "default", "pause": ""}).url == url("overview")
    assert not transport_state.read("default").paused
    assert reviewer.post(url("pause"), {"transport": "other", "pause": ""}).status_code == 404


@pytest.mark.parametrize("view", ["overview", "changelist"])
def test_a_missing_sweep_or_worker_is_announced(smtp, reviewer, view):
    def alarms():
        response = reviewer.get(url(view))
        return response.text.count('role="alert"'), words(response)

    count, page = alarms()
    assert (count, "No sweep has run yet." in page) == (1, True)
    smtp.reconcile()
    queue()
    assert alarms()[0] == 0
    smtp.advance(600)
    count, page = alarms()
    assert count == 2
    assert "No sweep has run since" in page
    assert "No worker is sending for “default”, where email has waited 10 min." in page


def test_a_failing_transport_shows_its_error(smtp, overview):
    assert "default Fine" in overview()
    smtp.server.stop()
    queue()
    smtp.deliver()
    page = overview()
    assert "“default” has been failing since" in page
    assert "ConnectionRefusedError" in page


def test_pause_and_resume_do_not_hide_a_failure(smtp, reviewer):
    smtp.server.stop()
    queue()
    smtp.deliver()
    for button in ("pause", "resume"):
        response = reviewer.post(url("pause"), {"transport": "default", button: ""}, follow=True)
        assert "It still fails: ConnectionRefusedError" in report(response)[0]
        assert "“default” has been failing since" in words(response)


@pytest.mark.parametrize(
    ("act", "words_shown"),
    [
        ("defer", "450 4.2.0"),
        ("drop", "closed the connection"),
        ("refuse_account", "from shop@example.com since"),
    ],
)
def test_it_is_red_while_nothing_gets_through_and_no_longer(smtp, reviewer, act, words_shown):
    def alarms():
        page = reviewer.get(url("overview")).text
        return " ".join(re.findall(r'class="sm-alarm".*?</p>', page, re.DOTALL))

    smtp.server.always(act)
    for _ in range(6):
        queue()
    smtp.reconcile()
    assert words_shown in alarms()
    smtp.server.always("accept")
    queue()
    smtp.advance(100)
    smtp.reconcile()
    assert alarms() == ""


def test_it_says_that_the_staging_guard_is_on(overview, configure):
    assert "staging" not in overview()
    configure(ALLOW_ONLY=["*@corp.example"], REDIRECT_TO="qa@corp.example")
    assert "get their email: *@corp.example. The rest goes to qa@corp.example" in overview()


def test_a_backlog_behind_a_live_worker_is_told_apart(smtp, overview):
    queue()
    smtp.advance(3600)
    assert "default No worker" in overview()
    transport_state.set_fields("default", worker_seen_at=clock.now())
    assert "default Behind 1 for up to 60 min" in overview()


def test_mail_for_a_removed_transport_is_not_overlooked(make, configure, overview):
    configure(TRANSPORTS={"old": {}})
    make(transport="old")
    configure(TRANSPORTS={})
    assert "old Not in the settings 1" in overview()
