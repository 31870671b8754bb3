"""From `rendering` to `queued`. A builder sends nothing, so running it again is safe."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from itertools import starmap
from uuid import UUID, uuid4

from django.db import transaction

from ..conf import get_conf
from ..message.credentials import holds_credential
from ..message.freeze import content_digest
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
    return _as_holder(attempt, partial(_dropped, reason))


def finish(database: str, built: Mapping[EmailAttempt, Prepared]) -> list[Change]:
    """In one transaction, since each round trip has to wait for the builders' threads."""
    tokens = {attempt.pk: attempt.build_token for attempt in built}
    with transaction.atomic(database):
        locked = store.lock(EmailAttempt.objects.using(database).filter(pk__in=tokens))
        held = {mail: built[mail] for mail in locked if _is_held_by(tokens[mail.pk], mail)}
        suppressed = _suppress_duplicates(database, held)
        fresh = {mail: prepared for mail, prepared in held.items() if mail not in suppressed}
        contents.erase(database, [mail.pk for mail in fresh])
        contents.save(database, ((mail.pk, each.message.pack()) for mail, each in fresh.items()))
        reason = "These recipients already have a mail under this key."
        return store.commit(
            [*starmap(_queued, fresh.items()), *(_dropped(reason, mail) for mail in suppressed)]
        )


def _suppress_duplicates(
    database: str, built: Mapping[EmailAttempt, Prepared]
) -> list[EmailAttempt]:
    """Only now are the recipients known, and with them whether a key has had its mail."""
    wanted = {
        mail: keys.Key(
            keys.digest_for(mail.key, message.fields.recipients), mail.pk, content_digest(message)
        )
        for mail, (message, _) in built.items()
        if mail.key
    }
    holders = keys.reserve(database, list(wanted.values()))
    duplicates = [
        (creation.Draft(mail, b"", key), holder)
        for mail, key in wanted.items()
        if (holder := holders[key.digest]).attempt_id != mail.pk
    ]
    creation.suppress(database, duplicates)
    return [draft.attempt for draft, _ in duplicates]


def _queued(attempt: EmailAttempt, prepared: Prepared) -> Change:
    fields = {"state": State.QUEUED, "due_at": clock.now(), "retries": 0, "build_token": None}
    return change(attempt, EventKind.BUILT, **prepared.columns | fields)


def _dropped(reason: str, attempt: EmailAttempt) -> Change:
    return close(attempt, EventKind.CANCELLED, State.CANCELLED).noting(reply=reason)


def _is_held_by(token: UUID | None, attempt: EmailAttempt) -> bool:
    return attempt.state == State.RENDERING and attempt.build_token == token


def _as_holder(attempt: EmailAttempt, rule: Callable[[EmailAttempt], Change]) -> Change | None:
    return store.revise(
        attempt, lambda now: rule(now) if _is_held_by(attempt.build_token, now) else None
    )
