"""Failover, the block list, look-ups, and decisions on many mails."""

import re
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack

from django.core.management import call_command
from django.db import connection
from django.urls import reverse
from django.utils import timezone

from django_safe_mail import cancel
from django_safe_mail.lifecycle.blocks import digest
from django_safe_mail.models import BlockedAddress, EmailAttempt
from django_safe_mail.testing.factories import EmailAttemptFactory

from . import application
from .application import EMAILS
from .peers import warm_up
from .runners import mailing_rate
from .sink import LOOKED_UP, Fault
from .site import Site, scaled


def _fail_over(fault: Fault, count: int) -> list[object]:
    with Site(fault=fault, fallback=True) as site:
        site.start_sender()
        warm_up(site, transport="backup")
        _began, committed = site.call(application.mass_mail, count)
        return [1000 * (min(site.all_arrivals(count).values()) - committed), site.rate(count)]


def failover() -> Iterator[list[object]]:
    yield ["Its own transport", "Mails", "The first arrives (ms)", "By the fallback (mails/s)"]
    for name, fault in [("Is down", Fault.DOWN), ("Refuses all mail", Fault.SUSPENDED)]:
        for count in (10, scaled(3000)):
            yield [name, f"{count:,}", *_fail_over(fault, count)]


def _block(count: int) -> None:
    addresses, now = (f"gone{n}@example.com" for n in range(count)), timezone.now()
    entries = (BlockedAddress(address=a, digest=digest(a), created_at=now) for a in addresses)
    BlockedAddress.objects.bulk_create(entries, batch_size=2000)
    if connection.vendor == "postgresql":  # as the server would have, had they come over time
        with connection.cursor() as cursor:
            cursor.execute(f"VACUUM ANALYZE {BlockedAddress._meta.db_table}")


def _rates_with_block_lists(*sizes: int) -> list[float]:
    """The sites take turns, so that a change in the machine's speed hits them alike."""
    with ExitStack() as stack:
        sites = []
        for entries in sizes:
            sites.append(site := stack.enter_context(Site()))
            site.call(_block, entries)
            site.start_sender()
            warm_up(site)
        rounds = [[mailing_rate(site, scaled(1500)) for site in sites] for _ in range(5)]
    return [statistics.median(rates) for rates in zip(*rounds, strict=True)]


def _make_uncertain(count: int) -> None:
    EmailAttemptFactory.create_batch(count, state="uncertain", to=[LOOKED_UP])


def _rate_of_look_ups(count: int) -> float:
    _make_uncertain(count)
    EmailAttempt.objects.uncertain().update(check_at=timezone.now())
    began = time.perf_counter()
    call_command("reconcile_emails", verbosity=0)
    seconds = time.perf_counter() - began
    settled = count - EmailAttempt.objects.uncertain().count()
    assert settled
    return settled / seconds


def _time_resend(count: int) -> float:
    """Both requests: the page that asks, and the click that confirms."""
    _make_uncertain(count)
    client, mails = application.signed_in(), EmailAttempt.objects
    client.get(EMAILS)  # loads the templates
    ticked = mails.uncertain().earliest("pk").pk
    selection = {"action": "resend", "select_across": 1, "index": 0, "_selected_action": ticked}
    before, began = mails.queued().count(), time.perf_counter()
    page = client.post(f"{EMAILS}?state=uncertain", selection).text
    form = dict(re.findall(r'name="(mails|confirmation)" value="([^"]*)"', page))
    client.post(reverse("admin:django_safe_mail_emailattempt_decide", args=["resend"]), form)
    seconds = time.perf_counter() - began
    assert mails.queued().count() == before + count
    return seconds * 1000


def _time_cancel(count: int) -> float:
    application.mass_mail(count, key=f"news-{count}")
    began = time.perf_counter()
    assert len(cancel(f"news-{count}").cancelled) == count
    return (time.perf_counter() - began) * 1000


def operations() -> Iterator[list[object]]:
    yield ["Operation", "Small", "Figure", "Large", "Figure"]
    name, entries = "Draining, by entries in the block list (mails/s)", scaled(100_000)
    empty, full = _rates_with_block_lists(0, entries)
    yield [name, 0, empty, f"{entries:,}", full]
    for name, job, small, large in [
        ("Look-ups, by uncertain mails (a second)", _rate_of_look_ups, 20, scaled(400)),
        ("Resend through the admin (ms)", _time_resend, 10, scaled(1000)),
        ("cancel() of a mailing (ms)", _time_cancel, 100, scaled(50_000)),
    ]:
        with Site(via="gateway", runner="none") as site:
            yield [name, small, site.call(job, small), f"{large:,}", site.call(job, large)]
