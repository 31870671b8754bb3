import re
from unittest import mock

import pytest
from django.db import OperationalError, connection
from prometheus_client.parser import text_string_to_metric_families

from django_safe_mail import signals
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import queue
from tests.support.docs import samples
from tests.support.project import ROOT

PAGE = "docs/monitoring.md"


@pytest.fixture
def page(smtp):
    names = {}
    for sample in samples(PAGE):
        exec(sample, names)
    yield names
    signals.alert.disconnect(names["tell_slack"])


def scrape(page, rf):
    families = text_string_to_metric_families(page["mail_metrics"](rf.get("/")).text)
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}


def test_the_health_view(page, smtp, rf):
    assert page["mail_health"](rf.get("/")).status_code == 503
    smtp.reconcile()
    assert page["mail_health"](rf.get("/")).status_code == 200


def test_the_slack_hook(page, smtp, override):
    override(SLACK_WEBHOOK_URL="http://127.0.0.1/slack")
    EmailAttemptFactory(state="uncertain")
    with mock.patch("requests.post") as post:
        smtp.reconcile()
    assert "1 newly uncertain" in post.call_args.kwargs["json"]["text"]


def test_the_metrics_show_an_outage_and_are_those_of_the_page(page, smtp, rf):
    EmailAttemptFactory(state="uncertain")
    smtp.server.stop()
    queue()
    smtp.deliver()
    smtp.advance(200)
    figures = scrape(page, rf)
    assert (figures["safe_mail_healthy",], figures["safe_mail_uncertain",]) == (0, 1)
    assert figures["safe_mail_unsettled", "queued"] == figures["safe_mail_due", "default"] == 1
    assert round(figures["safe_mail_oldest_wait_seconds", "default"], -2) == 200
    assert figures["safe_mail_transport_condition", "default", "failing"] == 1
    assert figures["safe_mail_transport_condition", "default", "paused"] == 0
    documented = re.findall(r"\bsafe_mail_\w+", (ROOT / PAGE).read_text())
    assert {name for name, *_ in figures} == set(documented)


def test_a_scrape_survives_a_database_that_is_down(page, rf):
    with connection.execute_wrapper(mock.Mock(side_effect=OperationalError)):
        assert scrape(page, rf) == {("safe_mail_healthy",): 0}
