"""Large tables, large mail, and several machines."""

import io
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client, override_settings
from django_q.models import OrmQ

from django_safe_mail import tasks
from django_safe_mail.models import EmailAttempt
from django_safe_mail.recovery import retention

from . import application, history
from .application import median_ms
from .peers import delay_ms, redis_broker
from .site import Site, kill

_EMAILS = "/admin/django_safe_mail/emailattempt/"


def _time_operations() -> dict[str, float]:
    client = Client()
    client.force_login(User.objects.create_superuser("admin"))

    def page(url: str) -> None:
        assert client.get(_EMAILS + url).status_code == 200

    def status() -> None:
        with suppress(CommandError):
            call_command("email_status", stdout=io.StringIO())

    actions: dict[str, Callable[[], object]] = {
        "Admin list": partial(page, ""),
        "Admin list of sent mail": partial(page, "?state=sent"),
        "Admin search by recipient": partial(page, "?q=Past77@example.com"),
        "One mail's page": partial(page, f"{EmailAttempt.objects.earliest('pk').pk}/change/"),
        "Admin overview": partial(page, "overview/"),
        "email_status": status,
        "A sweep with nothing to change": tasks.sweep,
    }
    return {f"{name} (ms)": median_ms([action] * 5) for name, action in actions.items()}


def _time_pruning() -> dict[str, float]:
    batches, more = [], True
    with override_settings(SAFE_MAIL={"KEEP_HISTORY": 0}):
        while more:
            began = time.perf_counter()
            more = retention.prune(seconds=0)
            batches.append(time.perf_counter() - began)
    return {"Pruning it all (s)": sum(batches), "Its longest batch (ms)": max(batches) * 1000}


def _at_size(sent: int, due: int, not_due: int) -> dict[str, float]:
    with Site() as site:
        site.call(application.fill, 100)
        site.call(history.add, sent, due, not_due)
        figures = {"send() (ms)": site.call(application.time_sends, 1000)}
        figures |= site.call(_time_operations)
        cluster = site.start_sender()
        figures["Draining, no delay (mails/s)"] = site.rate(10_000)
        figures["An urgent mail to inbox (ms)"] = delay_ms(site, 9, priority=10)
        kill(cluster)
        return figures | site.call(_time_pruning)


def size() -> Iterator[list[object]]:
    yield ["Operation", "10,000 queued", "1,000,000 sent and 100,000 queued"]
    small, large = _at_size(0, 10_000, 0), _at_size(1_000_000, 50_000, 50_000)
    yield from ([name, small[name], large[name]] for name in small)


def _peak_megabytes(cluster: subprocess.Popen[bytes]) -> float:
    members = subprocess.check_output(["pgrep", "--pgroup", str(cluster.pid)], text=True).split()
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in members)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1000


def _count_tasks() -> int:
    return int(OrmQ.objects.create(key="", payload="").pk) - 1


def memory() -> Iterator[list[object]]:
    yield ["Backlog", "send() (ms)", "Drain, each (ms)", "Largest worker (MB)", "Tasks in all"]
    for name, count, attachment in [
        ("10,000 of 25 KB", 10_000, 0),
        ("200 of 2 MB", 200, 1_500_000),
        ("200 of 20 MB", 200, 15_000_000),
    ]:
        with Site() as site:
            cost = site.call(application.time_sends, count, attachment)
            cluster = site.start_sender()
            each = 1000 / site.rate(count, seconds=300)
            yield [name, cost, each, _peak_megabytes(cluster), site.call(_count_tasks)]


def _rate_of_clusters(clusters: int, **transport: Any) -> float:
    transport["WORKERS"] = clusters
    with Site(round_trip=0.05, cluster=redis_broker(), transport=transport) as site:
        for _ in range(clusters):
            site.start_sender()
        delay_ms(site, 1)
        site.call(application.fill, 4000)
        return site.rate(4000, seconds=20)


def machines() -> Iterator[list[object]]:
    yield ["Redis broker, 50 ms", "Mails/s"]
    yield ["One cluster", _rate_of_clusters(1)]
    yield ["Three clusters, WORKERS 3", _rate_of_clusters(3)]
    yield ["The same with RATE 100/s", _rate_of_clusters(3, RATE="100/s")]
