"""Large tables, large mail, and several machines."""

import io
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from django.core.mail import send_mail
from django.core.management import CommandError, call_command
from django.test import override_settings
from django_q.models import OrmQ

from django_safe_mail import tasks
from django_safe_mail.admin.filters import OlderFilter
from django_safe_mail.models import EmailAttempt
from django_safe_mail.recovery import retention

from . import application, history
from .application import EMAILS, median_ms
from .peers import delay_ms, redis_broker, warm_up
from .site import Site, kill, read_proc, scaled

_PRUNE_FOR = 10


def _time_operations() -> dict[str, float]:
    client = application.signed_in()
    send_mail("Your refund is on its way", "Hello.", None, [application.new_address()])

    def page(url: str, shows: str = "") -> None:
        response = client.get(EMAILS + url)
        assert response.status_code == 200
        assert shows in response.text

    def status() -> None:
        with suppress(CommandError):
            call_command("email_status", stdout=io.StringIO())

    actions: dict[str, Callable[[], object]] = {
        "Admin list": partial(page, ""),
        "Admin list of sent mail": partial(page, "?state=sent"),
        "Admin search by recipient": partial(page, "?q=Past77@example.com"),
        "Admin search for part of a subject": partial(page, "?q=refun", "on its way"),
        "The same in older mail too": partial(
            page, f"?q=refun&{OlderFilter.parameter_name}=1", "on its way"
        ),
        "One mail's page": partial(page, f"{EmailAttempt.objects.earliest('pk').pk}/change/"),
        "Admin overview": partial(page, "overview/"),
        "email_status": status,
        "A sweep with nothing to change": tasks.sweep,
    }
    return {f"{name} (ms)": median_ms([action] * 3) for name, action in actions.items()}


def _time_pruning() -> dict[str, float]:
    batches: list[float] = []
    before, more = EmailAttempt.objects.count(), True
    with override_settings(SAFE_MAIL={"KEEP_HISTORY": 0}):
        while more and sum(batches) < _PRUNE_FOR:
            began = time.perf_counter()
            more = retention.prune(seconds=0)
            batches.append(time.perf_counter() - began)
    rate = (before - EmailAttempt.objects.count()) / sum(batches)
    return {"Pruning (mails/s)": rate, "Its longest batch (ms)": max(batches) * 1000}


def _at_size(sent: int, due: int, not_due: int) -> dict[str, float]:
    with Site() as site:
        site.call(application.fill, 100)
        site.call(history.add, sent, due, not_due)
        figures = {"send() (ms)": site.call(application.time_sends, scaled(500))}
        figures |= site.call(_time_operations)
        cluster = site.start_sender()
        figures["Draining, no delay (mails/s)"] = site.rate(scaled(5000))
        figures["An urgent mail to inbox (ms)"] = delay_ms(site, 5, priority=10)
        kill(cluster)
        return figures | site.call(_time_pruning)


def size() -> Iterator[list[object]]:
    few, sent, half = scaled(10_000), scaled(1_000_000), scaled(50_000)
    yield ["Operation", f"{few:,} queued", f"{sent:,} sent and {2 * half:,} queued"]
    small, large = _at_size(0, few, 0), _at_size(sent, half, half)
    yield from ([name, small[name], large[name]] for name in small)


def _peak_megabytes(cluster: subprocess.Popen[bytes]) -> float:
    statuses = read_proc(cluster, "status")
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1000


def _count_tasks() -> int:
    return int(OrmQ.objects.create(key="", payload="").pk) - 1


def memory() -> Iterator[list[object]]:
    yield ["Backlog", "send() (ms)", "Drain, each (ms)", "Largest worker (MB)", "Tasks in all"]
    for count, size, attachment in [
        (scaled(5000), "25 KB", 0),
        (scaled(100), "2 MB", 1_500_000),
        (scaled(30), "20 MB", 15_000_000),
    ]:
        with Site() as site:
            cost = site.call(application.time_sends, count, attachment)
            cluster = site.start_sender()
            each = 1000 / site.rate(count, seconds=300)
            peak = _peak_megabytes(cluster)
            yield [f"{count:,} of {size}", cost, each, peak, site.call(_count_tasks)]


def _rate_of_clusters(clusters: int, **transport: Any) -> float:
    transport["WORKERS"] = clusters
    with Site(round_trip=0.05, cluster=redis_broker(), transport=transport) as site:
        for _ in range(clusters):
            site.start_sender()
        warm_up(site)
        site.call(application.mass_mail, scaled(3000))
        return site.rate(scaled(3000), seconds=10)


def machines() -> Iterator[list[object]]:
    yield ["Redis broker, 50 ms", "Mails/s"]
    yield ["One cluster", _rate_of_clusters(1)]
    yield ["Three clusters, WORKERS 3", _rate_of_clusters(3)]
    yield ["The same with RATE 100/s", _rate_of_clusters(3, RATE="100/s")]
