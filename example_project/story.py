"""The demo's mail: what is sent, how the servers misbehave, and what comes of it."""

import time
from collections.abc import Callable
from datetime import timedelta
from uuid import uuid4

from django.test import Client
from django.utils import timezone

from django_safe_mail.models import EmailAttempt, State
from django_safe_mail.testing import FakeProvider, FlakySmtpServer

from .bookings import mail

STAFF = "staff@example.com"
_SCENES = {
    "easy@example.com": "accepted at once",
    "eager@example.com": "booked with a double click",
    "declined@example.com": "the booking rolls back",
    "greylisted@example.com": "450 first, accepted later",
    "nobody@example.com": "550 no such user",
    "silent@example.com": "taken, and never answered",
    STAFF: "an API takes it, then times out",
}


def play(smtp: FlakySmtpServer, api: FakeProvider, sweep: Callable[[], object]) -> None:
    smtp.will("defer", to="greylisted@example.com")
    smtp.will("refuse", to="nobody@example.com")
    smtp.will("accept_then_time_out", to="silent@example.com")
    api.will("accept_then_time_out")

    for guest in ("easy", "greylisted", "nobody", "silent"):
        _book(f"{guest}@example.com")
    _book("eager@example.com", clicks=2)
    _book("declined@example.com", decline=True)
    mail.order_report(STAFF)

    _wait_for_the_workers()
    sweep()  # the cluster would, within a minute
    _show(smtp, api)


def _book(email: str, *, clicks: int = 1, decline: bool = False) -> None:
    night = timezone.localdate() + timedelta(days=30)
    form = {"reference": uuid4(), "email": email, "night": night, "decline": decline}
    for _ in range(clicks):
        Client(SERVER_NAME="localhost").post("/", form)


def _wait_for_the_workers() -> None:
    give_up_at = time.monotonic() + 90
    while EmailAttempt.objects.unsettled().exclude(state=State.UNCERTAIN).exists():
        if time.monotonic() > give_up_at:
            raise SystemExit("The cluster did not deliver the mail.")
        time.sleep(0.1)


def _show(smtp: FlakySmtpServer, api: FakeProvider) -> None:
    rows = [("To", "What happened", "Inbox", "Outbox")]
    for address, scene in _SCENES.items():
        copies = smtp.copies(address) + api.copies(address)
        rows.append((address, scene, str(copies), _history(address)))
    print()
    for row in rows:
        print("{:24}{:33}{:7}{}".format(*row))
    print("\nAn API with idempotency keys can safely be asked again, so its doubt settles itself.")
    print("SMTP has none, so its uncertain mail waits for you in the admin.")


def _history(address: str) -> str:
    if (attempt := EmailAttempt.objects.to(address).first()) is None:
        return "nothing"
    results = attempt.events.filter(kind__in=["reported", "replayed"]).order_by("pk")
    return ", then ".join(results.values_list("state", flat=True))
