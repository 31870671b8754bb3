"""The same work for each queue."""

import os
import statistics
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any
from uuid import uuid4

from . import application
from .site import SENDERS, Site, scaled


def _processes(queue: str, connections: int) -> range:
    """django-mailer has no threads, so it gets a process for each connection."""
    return range(connections if queue == "mailer" else 1)


@cache
def drain(queue: str, count: int, attachment: int = 0, **run: Any) -> float:
    with Site(queue, **run) as site:
        site.call(application.fill, scaled(count), attachment)
        for _ in _processes(queue, run.get("connections", 1)):
            site.start_sender()
        return site.rate(scaled(count))


def delay_ms(site: Site, count: int, **options: Any) -> float:
    sent_at = site.call(application.send_now_and_then, count, **options)
    while not sent_at.keys() <= (arrived := site.arrivals()).keys():
        site.all_arrivals(len(arrived) + 1)
    return 1000 * statistics.median(arrived[address] - at for address, at in sent_at.items())


def warm_up(site: Site, **options: Any) -> None:
    """Wait until the sender is up."""
    delay_ms(site, 1, **options)
    site.forget_arrivals()


def redis_broker() -> dict[str, str]:
    """The broker of a new cluster."""
    return {"name": uuid4().hex, "redis": os.environ.get("REDIS_URL", "redis://127.0.0.1")}


def _latency(queue: str, broker: Callable[[], object] = dict) -> float | None:
    if SENDERS[queue] != "qcluster":
        return None  # it waits for cron
    with Site(queue, round_trip=0.02, cluster=broker()) as site:
        site.start_sender()
        warm_up(site)
        return delay_ms(site, scaled(21))


_MAILING, _SMALL_MAILING = scaled(5000), scaled(1000)


@cache
def _costs(queue: str) -> dict[str, float]:
    with Site(queue) as site:
        return {
            "one": site.call(application.time_sends, scaled(500)),
            "many": site.call(application.time_mass_mail, _MAILING),
            "named": site.call(application.time_mass_mail, _MAILING, named=True),
        }


def _call_to_last_arrival(queue: str) -> float:
    with Site(queue, connections=5) as site:
        for _ in _processes(queue, 5):
            if SENDERS[queue] == "qcluster":
                site.start_sender()
            else:
                site.start("benchmarks.cron", f"{SENDERS[queue]}=0.1")
        warm_up(site)
        began, _ended = site.call(application.mass_mail, _SMALL_MAILING)
        return 1000 * (max(site.all_arrivals(_SMALL_MAILING).values()) - began)


def _anymail(queue: str, *, keep_alive: bool = False) -> float:
    ours = {"keep_alive": True} if keep_alive and queue == "safe-mail" else {}
    return drain(queue, 1000, round_trip=0.02, via="anymail", **ours)


_WORKLOADS: dict[str, Callable[[str], float | None]] = {
    "Defaults, 20 ms (mails/s)": partial(drain, count=1500, round_trip=0.02),
    "5 connections, 20 ms (mails/s)": partial(drain, count=1000, round_trip=0.02, connections=5),
    "5 connections, no delay (mails/s)": partial(drain, count=2000, connections=5),
    "1 MiB attachments (mails/s)": partial(drain, count=100, attachment=2**20, connections=5),
    "Anymail, defaults, 20 ms (mails/s)": _anymail,
    "The same with KEEP_ALIVE (mails/s)": partial(_anymail, keep_alive=True),
    "send() to inbox, ORM broker (ms)": _latency,
    "send() to inbox, Redis broker (ms)": partial(_latency, broker=redis_broker),
    "Cost of one send() (ms)": lambda queue: _costs(queue)["one"],
    f"send_mass_mail of {_MAILING:,} (ms)": lambda queue: _costs(queue)["many"],
    "The same to named recipients (ms)": lambda queue: _costs(queue)["named"],
    f"send_mass_mail of {_SMALL_MAILING:,}, call to last arrival (ms)": _call_to_last_arrival,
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
