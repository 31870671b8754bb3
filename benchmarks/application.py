"""What a site does with mail. These run in the site's own process, whichever its queue."""

import itertools
import random
import statistics
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from django.contrib.auth.models import User
from django.core.mail import EmailMultiAlternatives, get_connection, send_mass_mail
from django.db import connection, transaction
from django.test import Client

from django_safe_mail import mail_options

EMAILS = "/admin/django_safe_mail/emailattempt/"

_WORDS = "order room night total 19,90 € café thanks your we see soon arrival número key".split()  # noqa: SIM905
_NAMES = ["Pat Doe", "Zoë Müller", '"Doe, Sam"', "Kim Lee"]
_numbers = itertools.count()
_random = random.Random(0)
_LINES = [" ".join(_random.choices(_WORDS, k=9)) for _ in range(1000)]


def new_address() -> str:
    return f"guest{next(_numbers)}@example.com"


def compose(attachment: int = 0, to: str = "") -> EmailMultiAlternatives:
    """About 25 KB of text and HTML, and an attachment of so many bytes."""
    lines = _random.sample(_LINES, 180)
    message = EmailMultiAlternatives("Your booking", "\n".join(lines), to=[to or new_address()])
    rows = (f'<p style="margin:0 0 8px">{line}</p>' for line in lines)
    message.attach_alternative("\n".join(rows), "text/html")
    if attachment:
        message.attach("invoice.pdf", _random.randbytes(attachment), "application/pdf")
    return message


def median_ms(actions: Iterable[Callable[[], object]]) -> float:
    costs = []
    for action in actions:
        began = time.perf_counter()
        action()
        costs.append(time.perf_counter() - began)
    return statistics.median(costs) * 1000


def signed_in() -> Client:
    client = Client()
    client.force_login(User.objects.get_or_create(is_staff=True, is_superuser=True)[0])
    return client


def fill(count: int, attachment: int = 0) -> None:
    batch = 1 if attachment else 100
    for done in range(0, count, batch):
        messages = [compose(attachment) for _ in range(min(batch, count - done))]
        with transaction.atomic():
            get_connection().send_messages(messages)


@transaction.atomic
def _send(message: EmailMultiAlternatives, **options: Any) -> None:
    with mail_options(**options):
        message.send()


def time_sends(count: int, attachment: int = 0) -> float:
    return median_ms(partial(transaction.atomic(compose(attachment).send)) for _ in range(count))


def time_keyed_sends(count: int) -> float:
    """A second call repeats the keys, and so is suppressed."""
    messages = (compose(to=f"keyed{n}@example.com") for n in range(count))
    return median_ms(partial(_send, message, key="confirmed") for message in messages)


def time_floor(count: int) -> float:
    """One render and one INSERT, which any outbox that freezes its mail must pay."""
    kind = connection.data_types["BinaryField"]

    @transaction.atomic
    def store(message: EmailMultiAlternatives) -> None:
        cursor.execute("INSERT INTO rendered VALUES (%s)", [message.message().as_bytes()])

    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE rendered (content {kind})")
        return median_ms(partial(store, compose()) for _ in range(count))


def mass_mail(count: int, *, named: bool = False, **options: Any) -> tuple[float, float]:
    """When the call began, and when its transaction had committed."""

    def recipient(number: int) -> str:
        name = _random.choice(_NAMES).replace("e", f"e{number}", 1)  # no cache has seen it
        return f"{name} <{new_address()}>" if named else new_address()

    texts = ("\n".join(_random.sample(_LINES, 20)) for _ in range(count))
    mails = [("Our news", text, None, [recipient(n)]) for n, text in enumerate(texts)]
    began = time.time()
    with transaction.atomic(), mail_options(**options):
        send_mass_mail(mails)
    return began, time.time()


def time_mass_mail(count: int, *, named: bool = False) -> float:
    began, ended = mass_mail(count, named=named)
    return (ended - began) * 1000


def send_now_and_then(count: int, **options: Any) -> dict[str, float]:
    """When each was sent, by its address."""
    sent_at = {}
    for _ in range(count):
        time.sleep(_random.uniform(0.3, 0.7))
        message = compose()
        sent_at[message.to[0]] = time.time()
        _send(message, **options)
    return sent_at
