"""What only this outbox does."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from django.conf import settings
from django.db import transaction
from django.test import Client
from standardwebhooks import Webhook

from django_safe_mail import send_later
from django_safe_mail.models import EmailAttempt

from . import application
from .application import median_ms
from .peers import drain
from .site import Site, scaled


def _time_send_later(count: int) -> float:
    order = partial(transaction.atomic(send_later), application.compose, 0)
    return median_ms(partial(order, f"later{n}@example.com") for n in range(count))


def _time_webhooks(count: int, events_in_each: int) -> float:
    client, signer = Client(), Webhook(settings.WEBHOOK_SECRET)  # type: ignore[misc]
    unreported = (m for m in EmailAttempt.objects.all() if not m.recipients[0].delivered_at)

    def post(body: str, headers: dict[str, str]) -> None:
        response = client.post("/gateway/default/", body, "application/json", headers=headers)
        assert response.status_code == 204

    def prepare() -> partial[None]:
        mails = (next(unreported) for _ in range(events_in_each))
        events = [
            {"id": str(mail.pk), "recipient": mail.addresses()[0], "status": "delivered"}
            for mail in mails
        ]
        body, now = json.dumps({"events": events}), int(time.time())
        signature = signer.sign("1", datetime.fromtimestamp(now, UTC), body)
        headers = {"webhook-id": "1", "webhook-timestamp": str(now), "webhook-signature": signature}
        return partial(post, body, headers)

    return median_ms(prepare() for _ in range(count))


def features() -> Iterator[list[object]]:
    yield ["Feature", "Figure"]
    count = scaled(500)
    with Site() as site:
        yield ["One render and one INSERT (ms)", site.call(application.time_floor, count)]
        yield ["send() (ms)", site.call(application.time_sends, count)]
        yield ["send() with a key (ms)", site.call(application.time_keyed_sends, count)]
        yield ["send(), suppressed (ms)", site.call(application.time_keyed_sends, count)]
    count = scaled(1000)
    with Site() as site:
        yield ["send_later() (ms)", site.call(_time_send_later, count)]
        site.start_sender()
        yield ["send_later(), built and sent (mails/s)", site.rate(count)]
    yield ["Anymail, no delay (mails/s)", drain("safe-mail", 1000, via="anymail")]
    ones, hundreds = scaled(200), scaled(5)
    count = ones + 100 * hundreds
    with Site(via="gateway") as site:
        site.call(application.fill, count)
        site.start_sender()
        yield ["Gateway, no delay (mails/s)", site.rate(count, seconds=60)]
        yield ["A webhook with 1 event (ms)", site.call(_time_webhooks, ones, 1)]
        yield ["A webhook with 100 events (ms)", site.call(_time_webhooks, hundreds, 100)]
