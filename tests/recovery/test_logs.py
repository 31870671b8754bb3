import logging

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_safe_mail import send_later
from tests.support import PAT, fresh, queue
from tests.support.builders import report


def leaky_builder(address):
    raise LookupError(address)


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
