"""The outbox's health as Prometheus metrics. It needs the `prometheus` extra."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from .models import State
from .recovery.health import TransportStatus, get_health
from .storage.databases import PASSING_ERRORS, recover_from

_OF_TRANSPORT: dict[str, tuple[str, Callable[[TransportStatus], float]]] = {
    "due": ("Mail that is due.", lambda t: t.due),
    "oldest_wait_seconds": ("How long the oldest due mail has waited.", lambda t: t.waited_seconds),
    "held_senders": ("Senders whose mail is held.", lambda t: len(t.held_senders)),
    "unsent_in_a_row": ("The run of refused or expired mail.", lambda t: t.unsent_in_a_row),
}
_CONDITIONS = ("healthy", "paused", "failing", "held", "overdue", "worker_missing")
_HEALTHY = "Whether all is well. It is 0 while email_status exits 1."


class OutboxCollector(Collector):
    """Reads the database at each scrape, so every process reports the same figures."""

    def describe(self) -> list[GaugeMetricFamily]:
        """Without this, registering would collect, and query while Django is still starting."""
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            health = get_health()
        except PASSING_ERRORS as error:
            # Raising would take the process's other metrics with it, when they are most needed.
            recover_from(error)
            yield _gauge("healthy", _HEALTHY, 0)
            return
        yield _gauge("healthy", _HEALTHY, health.healthy)
        yield _gauge("uncertain", "Mail that may have gone out.", health.unsettled[State.UNCERTAIN])
        yield _gauge("foreign", "Held mail from another database.", health.foreign)
        yield _gauge("databases_down", "Databases that do not answer.", len(health.databases_down))
        yield _gauge("sweep_missing", "Whether the sweep has stopped.", health.sweep_missing)

        depth = GaugeMetricFamily("safe_mail_unsettled", "Unsettled mail.", labels=["state"])
        for state, count in health.unsettled.items():
            depth.add_metric([state], count)
        yield depth
        for name, (meaning, read) in _OF_TRANSPORT.items():
            family = GaugeMetricFamily(f"safe_mail_{name}", meaning, labels=["transport"])
            for transport in health.transports:
                family.add_metric([transport.name], read(transport))
            yield family
        conditions = GaugeMetricFamily(
            "safe_mail_transport_condition",
            "Whether a transport is in this condition.",
            labels=["transport", "condition"],
        )
        for transport in health.transports:
            for name in _CONDITIONS:
                conditions.add_metric([transport.name, name], getattr(transport, name))
        yield conditions


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"safe_mail_{name}", meaning, value=value)
