"""What becomes of a backlog when things go wrong. Each queue retries as its own docs describe."""

import subprocess
import time
from collections.abc import Callable, Iterator
from typing import Any

from django.apps import apps

from . import application
from .sink import LOSES_EVERY, SILENT_FROM, Fault
from .site import SENDERS, Site, kill

_MINUTE = 1 / 15
"""Seconds. Retry schedules and cron run this much faster."""
_SUSPENDED_FOR = 8 * 60 * _MINUTE
_CRON = {
    "safe-mail": {"reconcile_emails": 1},
    "post-office": {"send_queued_mail": 1},
    "mailer": {"send_mail": 1, "retry_deferred": 20},
}
_WAITING: dict[str, tuple[str, dict[str, Any]]] = {
    "safe-mail": ("django_safe_mail.EmailAttempt", {"state__in": ["queued", "claimed"]}),
    "post-office": ("post_office.Email", {"status__in": [2, 3]}),  # queued and requeued
    "mailer": ("mailer.Message", {}),
    "q2-email-backend": ("django_q.OrmQ", {}),
}


def _start(site: Site) -> subprocess.Popen[bytes]:
    if site.queue not in _CRON:
        return site.start_sender()
    jobs = (f"{name}={minutes * _MINUTE}" for name, minutes in _CRON[site.queue].items())
    return site.start("benchmarks.cron", *jobs)


def _lose_answers(site: Site) -> None:
    _start(site)


def _crash(site: Site) -> None:
    sender = _start(site)
    site.all_arrivals(SILENT_FROM)
    time.sleep(5)  # for django-q2 to record what was answered, however busy the machine is
    kill(sender)
    site.mend()
    _start(site)


def _suspend(site: Site) -> None:
    _start(site)
    time.sleep(_SUSPENDED_FOR)
    site.mend()


def _wait_for_the_end(queue: str) -> set[str]:
    """Returns the addresses whose mail the queue asks a person about."""
    label, is_waiting = _WAITING[queue]
    mails, give_up_at = apps.get_model(label).objects, time.monotonic() + 240
    while mails.filter(**is_waiting).exists():
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"{queue} still has mail to send.")
        time.sleep(0.5)
    return {mail.addresses()[0] for mail in mails.uncertain()} if queue == "safe-mail" else set()


def _settings(queue: str, fault: Fault) -> dict[str, Any]:
    if queue == "safe-mail":
        return {"runner": "none", "transport": {"TIMEOUT": 10}}
    # Not in a larger backlog, where django-q2 would repeat a task that is only waiting its turn.
    if fault is Fault.SUSPENDED:
        return {"cluster": {"orm": "default", "timeout": 10, "retry": 15, "log_level": "CRITICAL"}}
    return {"cluster": {"orm": "default", "log_level": "CRITICAL"}}


def _outcome(queue: str, fault: Fault, count: int, play: Callable[[Site], None]) -> str:
    with Site(queue, fault=fault, minute=_MINUTE, **_settings(queue, fault)) as site:
        site.call(application.mass_mail, count)
        play(site)
        in_doubt, copies = site.call(_wait_for_the_end, queue), site.copies()
    counts = {
        "sent twice": sum(times > 1 for times in copies.values()),
        "given up or lost": count - len(copies.keys() | in_doubt),
        "left for a person": len(in_doubt),
    }
    return ", ".join(f"{n} {what}" for what, n in counts.items() if n) or "all arrive once"


def faults() -> Iterator[list[object]]:
    yield ["Fault", *SENDERS]
    # Few are suspended, so that even a slow machine keeps up with the schedules.
    for name, fault, count, play in [
        ("5 answers are lost, in {} mails", Fault.LOST_ANSWERS, 5 * LOSES_EVERY, _lose_answers),
        ("A SIGKILL halfway through {} mails", Fault.SILENCE, 2 * SILENT_FROM, _crash),
        ("An account suspended for 8 hours, with {} mails", Fault.SUSPENDED, 50, _suspend),
    ]:
        yield [name.format(count), *(_outcome(queue, fault, count, play) for queue in SENDERS)]
