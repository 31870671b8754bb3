import json
import logging

import pytest
import sentry_sdk
from django.core.mail import EmailMessage
from django.utils.log import AdminEmailHandler
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sentry_sdk.integrations.logging import LoggingIntegration

from django_safe_mail import send_later
from tests.support import PAT, fresh, queue, queue_message
from tests.support.builders import report
from tests.support.raw_smtp import RawSmtpServer


def leaky_builder(address):
    try:
        raise KeyError(address)
    except KeyError as error:
        raise LookupError(address) from error


def test_one_line_for_each_transition_and_nothing_personal(
    smtp, caplog, django_capture_on_commit_callbacks
):
    caplog.set_level(logging.INFO, "django_safe_mail")
    smtp.server.will("refuse")
    with django_capture_on_commit_callbacks(execute=True):
        mail = queue(subject="Private", body="Private")
        send_later(leaky_builder, PAT)
    smtp.deliver()
    ours = [record for record in caplog.records if record.name == "django_safe_mail"]
    facts = [r.safe_mail for r in ours if str(mail.pk) in r.getMessage()]
    assert [fact["state"] for fact in facts] == ["queued", "claimed", "refused"]
    assert (facts[-1]["phase"], facts[-1]["code"], "total_ms" in facts[-1]) == ("rcpt", 550, True)
    logged = repr([vars(record) for record in ours])
    assert "LookupError" in logged
    for secret in (PAT, "Private", str(fresh(mail).claim_token)):
        assert secret not in logged


def test_the_handoff_is_a_span_linked_to_the_request(smtp, monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    with trace.get_tracer("shop").start_as_current_span("request") as request:
        ids = {str(queue().pk), str(send_later(report).pk)}
    smtp.deliver()
    handoffs = exporter.get_finished_spans()[1:]
    assert {span.attributes["safe_mail.id"] for span in handoffs} == ids
    assert [span.links[0].context.span_id for span in handoffs] == [request.context.span_id] * 2


def about_outages(caplog):
    """The level and text of each line that is not about one mail."""
    lines = [(r.levelname, r.getMessage()) for r in caplog.records if r.name == "django_safe_mail"]
    return [(level, text) for level, text in lines if not text.startswith("id=")]


@pytest.mark.parametrize(
    ("step", "code", "words", "count"),
    [
        ("greeting", 421, "4.3.2 Down", 1),
        ("mail", 530, "5.7.0 Authentication required", 1),
        ("rcpt", 451, "4.3.0 Private trouble", 4),
        ("data", 554, "Private account suspended", 1),
        ("data", 554, "Private account suspended", 8),
    ],
)
def test_an_outage_under_cron_logs_its_start_that_it_lasts_and_its_end(
    outbox_to, caplog, step, code, words, count
):
    outbox = outbox_to(server := RawSmtpServer())
    working = dict(server.replies)
    server.replies[step] = f"{code} {words} <{PAT}>\r\n".encode()
    for _ in range(count):
        queue()
    for _ in range(6):
        outbox.reconcile()
        outbox.advance(1200)
    server.replies = working
    outbox.advance(3600)
    outbox.deliver()
    began, *lasting, ended = about_outages(caplog)
    assert (began[0], "phase=" in began[1], f"code={code}" in began[1]) == ("WARNING", True, True)
    assert [level for level, text in lasting if "due on" not in text] == ["ERROR"]
    assert (ended[0], "recovered" in ended[1]) == ("WARNING", True)
    assert (PAT in caplog.text, "Private" in caplog.text) == (False, False)


def test_a_refused_sender_does_not_hide_the_start_of_another_outage(smtp, caplog):
    smtp.server.will("refuse_account")
    queue_message(EmailMessage("Hello", "Hi.", "unverified@example.com", [PAT]))
    smtp.deliver()
    smtp.server.stop()
    queue()
    smtp.deliver()
    assert [text.split()[1] for _, text in about_outages(caplog)] == ["sender", "transport"]


@pytest.fixture(params=["by default", "from the log"])
def sentry_events(request):
    from_log = [LoggingIntegration(event_level=logging.ERROR)] * (request.param == "from the log")
    events = []

    class InMemory(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    client = sentry_sdk.Client(
        dsn="http://key@127.0.0.1/1",
        transport=InMemory,
        default_integrations=False,
        integrations=from_log,
    )
    with sentry_sdk.isolation_scope() as scope:
        scope.set_client(client)
        sentry_sdk.add_breadcrumb(category="query", data={"db.params": [PAT]})
        yield events
    client.close()


def test_sentry_gets_a_builders_error_without_text_or_locals(smtp, sentry_events):
    send_later(leaky_builder, PAT)
    smtp.deliver()
    (event,) = sentry_events
    (error,) = event["exception"]["values"]
    last = error["stacktrace"]["frames"][-1]
    assert (error["type"], last["function"]) == ("LookupError", "leaky_builder")
    assert last["context_line"].strip() == "raise LookupError(address) from error"
    assert PAT not in json.dumps(event, default=repr)


def test_djangos_error_report_gets_no_more(smtp, caplog):
    reports = []

    class Handler(AdminEmailHandler):
        def send_mail(self, subject, message, *, html_message, **options):
            reports.extend([message, html_message])

    send_later(leaky_builder, PAT)
    smtp.deliver()
    (record,) = [record for record in caplog.records if record.exc_info]
    Handler(include_html=True).emit(record)
    assert [("leaky_builder" in text, PAT in text) for text in reports] == [(True, False)] * 2


def test_sentry_hears_of_a_lasting_outage_once(smtp, sentry_events):
    smtp.server.stop()
    queue()
    for _ in range(4):
        smtp.reconcile()
        smtp.advance(1800)
    (event,) = sentry_events
    text = json.dumps(event, default=repr)
    assert (event["level"], "has been failing" in text) == ("error", True)
    assert ('"vars"' in text, PAT in text) == (False, False)


@pytest.mark.servers
def test_cron_prints_an_outage_with_no_logging_set_up(project):
    project.server.stop()
    queue()
    project.run("reconcile_emails")
    assert project.log.count("The transport 'default' is failing: phase=connect") == 1
