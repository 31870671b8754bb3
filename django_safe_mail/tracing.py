"""OpenTelemetry spans, where it is installed."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

ENABLED = bool(find_spec("opentelemetry") and find_spec("opentelemetry.trace"))
if ENABLED:
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator


def current_trace() -> dict[str, str]:
    """The caller's place in its trace, to store with the message."""
    carrier: dict[str, str] = {}
    if ENABLED:
        TraceContextTextMapPropagator().inject(carrier)
    return carrier


@contextmanager
def continued_trace(carrier: dict[str, str]) -> Iterator[None]:
    if not (ENABLED and carrier):
        yield
        return
    token = context.attach(TraceContextTextMapPropagator().extract(carrier))
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def handoff_span(queued_in: dict[str, str]) -> Iterator[dict[str, str]]:
    """A span linked to the request that queued the mail. Yields its attributes, to fill in."""
    attributes: dict[str, str] = {}
    if not ENABLED or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield attributes
        return
    origin = trace.get_current_span(TraceContextTextMapPropagator().extract(queued_in))
    with trace.get_tracer("django_safe_mail").start_as_current_span(
        "safe_mail.handoff",
        kind=trace.SpanKind.CLIENT,
        links=[trace.Link(origin.get_span_context())] if queued_in else [],
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        yield attributes
        span.set_attributes({f"safe_mail.{name}": value for name, value in attributes.items()})
