"""The same work for each queue."""

import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from uuid import uuid4

from . import application
from .site import SENDERS, Site


def drain(queue: str, count: int, attachment: int = 0, **run: Any) -> float:
    with Site(queue, **run) as site:
        site.call(application.fill, count, attachment)
        # django-mailer has no threads, so it gets a process for each connection.
        for _ in range(run.get("connections", 1) if queue == "mailer" else 1):
            site.start_sender()
        return site.rate(count)


def delay_ms(site: Site, count: int, **options: Any) -> float:
    sent_at = site.call(application.send_now_and_then, count, **options)
    while not sent_at.keys() <= (arrived := site.arrivals()).keys():
        site.arrivals(len(arrived) + 1)
    return 1000 * statistics.median(arrived[address] - at for address, at in sent_at.items())


def redis_broker() -> dict[str, str]:
    """The broker of a new cluster."""
    return {"name": uuid4().hex, "redis": os.environ.get("REDIS_URL", "redis://127.0.0.1")}


def _latency(queue: str, broker: Callable[[], object] = dict) -> float | None:
    if SENDERS[queue] != "qcluster":
        return None  # it waits for cron
    with Site(queue, round_trip=0.02, cluster=broker()) as site:
        site.start_sender()
        delay_ms(site, 1)
        return delay_ms(site, 150)


def _cost(queue: str, job: Callable[[int], float], count: int) -> float:
    with Site(queue) as site:
        return site.call(job, count)


_WORKLOADS: dict[str, Callable[[str], float | None]] = {
    "Defaults, 20 ms (mails/s)": partial(drain, count=1500, round_trip=0.02),
    "5 connections, 20 ms (mails/s)": partial(drain, count=1200, round_trip=0.02, connections=5),
    "5 connections, no delay (mails/s)": partial(drain, count=5000, connections=5),
    "1 MiB attachments (mails/s)": partial(drain, count=200, attachment=2**20, connections=5),
    "Anymail, defaults, 20 ms (mails/s)": partial(
        drain, count=1500, round_trip=0.02, via="anymail"
    ),
    "send() to inbox, ORM broker (ms)": _latency,
    "send() to inbox, Redis broker (ms)": partial(_latency, broker=redis_broker),
    "Cost of one send() (ms)": partial(_cost, job=application.time_sends, count=1000),
    "send_mass_mail of 10,000 (ms)": partial(_cost, job=application.time_mass_mail, count=10_000),
}


def beside_peers() -> Iterator[list[object]]:
    yield ["Workload", *SENDERS, "Lead over the best peer"]
    for name, measure in _WORKLOADS.items():
        ours, *theirs = figures = [measure(queue) for queue in SENDERS]
        assert ours
        leads = (ours / f if name.endswith("/s)") else f / ours for f in filter(None, theirs))
        yield [name, *figures, f"{min(leads):.2f}x"]


def without_peers() -> Iterator[list[object]]:
    yield ["Workload", "safe-mail"]
    for name, measure in _WORKLOADS.items():
        yield [name, measure("safe-mail")]
