"""Running the builders of `send_later()`."""

import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.core.mail import EmailMessage
from django.db import connections
from django.db.models import QuerySet

from ..conf import DEFAULT_TRANSPORT, get_conf
from ..lifecycle import building, clock, contents, store
from ..lifecycle.changes import Change
from ..lifecycle.databases import all_databases
from ..logs import log_failure
from ..message.freeze import freeze
from ..message.frozen import FORM_VERSION, FrozenMessage
from ..message.recipe import Recipe
from ..message.vetting import vet
from ..models import EmailAttempt, EventKind, State
from ..text import describe
from .ledger import persist

_LONGEST_BUILD = 3600
_DATABASE_PATIENCE = 60

Meanwhile = Callable[[], None]


def waiting(database: str) -> QuerySet[EmailAttempt]:
    return EmailAttempt.objects.using(database).filter(
        state=State.RENDERING, form__lte=FORM_VERSION
    )


def next_due_at() -> datetime | None:
    times = (
        waiting(db).order_by("due_at").values_list("due_at", flat=True) for db in all_databases()
    )
    return min(filter(None, (due.first() for due in times)), default=None)


def due(limit: int = 50) -> list[EmailAttempt]:
    found: list[EmailAttempt] = []
    for database in all_databases():
        rows = waiting(database).filter(due_at__lte=clock.now())
        found += rows.order_by("-priority", "due_at")[:limit]
    return found


def build(attempt: EmailAttempt, meanwhile: Meanwhile | None = None) -> Change | None:
    """Build one mail, unless someone else has begun to.

    With `meanwhile`, the builder gets a thread, and this one calls that for as long as it runs.
    """
    transports = get_conf().transports
    hold = 2 * transports.get(attempt.transport, transports[DEFAULT_TRANSPORT]).timeout
    begun = building.begin(attempt, hold)
    if not begun or not store.commit([begun]):
        return None
    if begun.kind != EventKind.BUILDING:
        return begun
    packed = contents.load_one(attempt)
    result = _run_aside(attempt, packed, hold, meanwhile) if meanwhile else _run(attempt, packed)

    def record() -> Change | None:
        if isinstance(result, BaseException):
            return building.fail(attempt, describe(result))
        if result is None:
            return building.drop(attempt, "The builder had nothing to send.")
        return building.finish(attempt, result)

    return persist(record, _DATABASE_PATIENCE)


def _run(attempt: EmailAttempt, packed: bytes) -> FrozenMessage | BaseException | None:
    conf = get_conf()
    try:
        with Recipe.unpack(packed).built() as message:
            if message is not None and not isinstance(message, EmailMessage):
                raise TypeError(f"The builder must return an EmailMessage, not {type(message)}.")
            if message is None or not message.recipients():
                return None
            frozen = freeze(message, attempt.pk, conf.max_size)
        vet(frozen, conf.purpose(attempt.purpose))
    except (Exception, SystemExit) as error:
        log_failure(f"The builder of {attempt.pk}", error)
        return error
    return frozen


def _run_aside(
    attempt: EmailAttempt, packed: bytes, hold: timedelta, meanwhile: Meanwhile
) -> FrozenMessage | BaseException | None:
    results: list[FrozenMessage | BaseException | None] = []
    done = threading.Event()

    def run() -> None:
        try:
            results.append(_run(attempt, packed))
        finally:
            done.set()
            connections.close_all()

    def keep_holding() -> None:
        try:
            while not done.wait(hold.total_seconds() / 4):
                persist(lambda: building.keep_holding(attempt, hold), _DATABASE_PATIENCE)
        finally:
            connections.close_all()

    for target in (run, keep_holding):
        threading.Thread(target=target, name="safe-mail-builder", daemon=True).start()
    give_up_at = time.monotonic() + _LONGEST_BUILD
    try:
        while not done.wait(0.25) and time.monotonic() < give_up_at:
            meanwhile()
    finally:
        done.set()
    return results[0] if results else TimeoutError(f"No result in {_LONGEST_BUILD} seconds.")
