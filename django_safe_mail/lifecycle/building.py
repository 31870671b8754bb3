"""From `rendering` to `queued`. A builder sends nothing, so running it again is safe."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from uuid import uuid4

from django.db import transaction

from ..conf import get_conf
from ..message.credentials import holds_credential
from ..message.freeze import content_digest
from ..message.frozen import FrozenMessage
from ..models import EmailAttempt, EventKind, State
from ..storage import clock, contents
from ..text import one_line, only_codes
from . import creation, keys, store
from .changes import Change, change, close
from .handoffs import expire, retry_time
from .preparation import Prepared


def begin(attempt: EmailAttempt, hold: timedelta) -> Change | None:
    """The try is counted first, so that a builder that kills its worker runs out of tries."""
    now = clock.now()
    if attempt.state != State.RENDERING or attempt.due_at > now:
        return None
    if expired := expire(attempt):
        return expired
    if attempt.retries > len(get_conf().retry_delays_for(attempt.purpose)):
        refused = close(attempt, EventKind.BUILD_FAILED, State.REFUSED)
        return refused.noting(reply="The worker died while the builder ran.")
    fields = {"build_token": uuid4(), "retries": attempt.retries + 1, "due_at": now + hold}
    return change(attempt, EventKind.BUILDING, **fields)


def keep_holding(attempt: EmailAttempt, hold: timedelta) -> None:
    same = EmailAttempt.objects.using(attempt.database).filter(pk=attempt.pk)
    same.filter(version=attempt.version).update(due_at=clock.now() + hold)


def fail(attempt: EmailAttempt, reason: str) -> Change | None:
    def rule(current: EmailAttempt) -> Change:
        if due_at := retry_time(current, current.retries - 1):
            failed = change(current, EventKind.BUILD_FAILED, due_at=due_at, build_token=None)
        else:
            failed = close(current, EventKind.BUILD_FAILED, State.REFUSED)
        is_secret = current.sensitive or holds_credential(reason)
        return failed.noting(reply=only_codes(reason) if is_secret else one_line(reason))

    return _as_holder(attempt, rule)


def give_back(attempt: EmailAttempt) -> Change | None:
    """Its worker is stopping, which is no fault of the builder's."""
    fields = {"due_at": clock.now(), "retries": attempt.retries - 1, "build_token": None}
    return _as_holder(
        attempt,
        lambda current: change(current, EventKind.BUILD_FAILED, **fields).noting(
            reply="The worker was stopped while the builder ran."
        ),
    )


def drop(attempt: EmailAttempt, reason: str) -> Change | None:
    return _as_holder(
        attempt,
        lambda current: close(current, EventKind.CANCELLED, State.CANCELLED).noting(reply=reason),
    )


def finish(attempt: EmailAttempt, prepared: Prepared) -> Change | None:
    database, message = attempt.database, prepared.message

    def rule(current: EmailAttempt) -> Change:
        fields = dict(prepared.columns)
        fields.update(state=State.QUEUED, due_at=clock.now(), retries=0, build_token=None)
        built = change(current, EventKind.BUILT, **fields)
        built.also = partial(_replace_content, current, message)
        return built

    if not attempt.key:
        return _as_holder(attempt, rule)
    # Only now are the recipients known, and with them whether the key has had its mail.
    digest = keys.digest_for(attempt.key, message.fields.recipients)
    key = keys.Key(digest, attempt.pk, content_digest(message))
    with transaction.atomic(database):
        if (holder := keys.reserve(database, [key])[digest]).attempt_id == attempt.pk:
            made = _as_holder(attempt, rule)
        else:
            creation.suppress(database, [(creation.Draft(attempt, b"", key), holder)])
            made = drop(attempt, "These recipients already have a mail under this key.")
        transaction.set_rollback(made is None, database)
    return made


def _replace_content(attempt: EmailAttempt, message: FrozenMessage) -> None:
    contents.erase(attempt.database, [attempt.pk])
    contents.save(attempt.database, [(attempt.pk, message.pack())])


def _as_holder(attempt: EmailAttempt, rule: Callable[[EmailAttempt], Change]) -> Change | None:
    return store.revise(
        attempt,
        lambda current: (
            rule(current)
            if current.state == State.RENDERING and current.build_token == attempt.build_token
            else None
        ),
    )
