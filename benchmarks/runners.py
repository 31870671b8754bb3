"""The same mail under each way of running the worker."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from . import application
from .peers import delay_ms, redis_broker, warm_up
from .site import Site, read_proc, scaled

_MAILINGS = scaled(200), scaled(5000)
_IDLE_FOR = 4
_CELERY = ["celery", "--app=benchmarks.celery_app", "worker", "--concurrency=4"]


def mailing_rate(site: Site, count: int) -> float:
    """From the commit to the last arrival, with a sender that is up already."""
    site.forget_arrivals()
    _began, committed = site.call(application.mass_mail, count)
    return count / (max(site.all_arrivals(count).values()) - committed)


def _cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    stats = (stat.rpartition(")")[2].split() for stat in read_proc(process, "stat"))
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def _idle_percent(process: subprocess.Popen[bytes]) -> float:
    time.sleep(1)
    before = _cpu_seconds(process)
    time.sleep(_IDLE_FOR)
    return 100 * (_cpu_seconds(process) - before) / _IDLE_FOR


def _measure(command: list[str], **run: Any) -> list[object]:
    with Site(**run) as site:
        process = site.start(*command)
        warm_up(site)
        delay, idle = delay_ms(site, scaled(11)), _idle_percent(process)
        return [*(mailing_rate(site, count) for count in _MAILINGS), delay, idle]


def _measure_cron() -> list[object]:
    def run(count: int) -> float:
        """Seconds from the start of the command to the last arrival."""
        site.forget_arrivals()
        site.call(application.mass_mail, count)
        began = time.time()
        site.start("django", "reconcile_emails").wait()
        return max(site.all_arrivals(count).values()) - began

    with Site(runner="none") as site:
        delay = 1000 * statistics.median(run(1) for _ in range(3))
        return [*(count / run(count) for count in _MAILINGS), delay, None]


def runners() -> Iterator[list[object]]:
    mailings = (f"{count:,} mails (mails/s)" for count in _MAILINGS)
    yield ["Runner", *mailings, "send() to inbox (ms)", "Idle (% of a core)"]
    yield ["django-q2, ORM broker", *_measure(["django", "qcluster"])]
    yield ["email_worker", *_measure(["django", "email_worker"], runner="none")]
    yield ["Celery on Redis", *_measure(_CELERY, runner="celery", broker=redis_broker())]
    if find_spec("django.tasks") and find_spec("django_tasks_db"):
        yield ["django.tasks, db_worker", *_measure(["django", "db_worker"], runner="django.tasks")]
    yield ["cron, from the command's start", *_measure_cron()]
