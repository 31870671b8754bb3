"""What an operator says of a database that was restored from a backup, or moved."""

from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

from django.db.models import Q, QuerySet

from ..lifecycle import handoffs, store
from ..lifecycle.changes import Change, Observer, change
from ..models import EmailAttempt, EventKind, State
from ..models.attempt import WAITING_STATES
from ..storage import clock, origin
from ..storage.databases import all_databases

_BATCH = 500
_RECENT = timedelta(days=1)

Mails = QuerySet[EmailAttempt]


def possibly_sent_since_backup(database: str) -> Mails:
    """The backup's unsettled mail, but for that which is scheduled and has yet to fall due."""
    # A physical restore leaves no sign, so any mail may be from it.
    everything = EmailAttempt.objects.using(database)
    from_backup = origin.foreign(database) if _is_noticed_copy(database) else everything
    scheduled = Q(state__in=WAITING_STATES, due_at__gt=clock.now(), tries=0, retries=0)
    return from_backup.unsettled().exclude(scheduled)


def _is_noticed_copy(database: str) -> bool:
    """A move that held nothing needed no `--moved`, and must not pass for today's restore."""
    in_use = origin.local(database).filter(created_at__lt=clock.now() - _RECENT)
    is_recent = origin.foreign(database).exists() and not in_use.exists()
    return is_recent or origin.held(database).exists()


def distrust_backup(observe: Observer) -> None:
    for database in all_databases():
        _apply(database, possibly_sent_since_backup(database), _distrust, observe)
        _adopt(database, observe)


def release(observe: Observer) -> None:
    for database in all_databases():
        _adopt(database, observe)


def _adopt(database: str, observe: Observer) -> None:
    _apply(database, origin.held(database), _release, observe)
    # Settled mail too, or a later physical restore would pass for this copy and go untreated.
    for ids in _batches(origin.foreign(database)):
        EmailAttempt.objects.using(database).filter(pk__in=ids).update(
            origin=origin.stamp(database)
        )


def _distrust(attempt: EmailAttempt) -> Change | None:
    if attempt.settled_at:
        return None
    # No replay: the mail may since have gone under a key that the backup does not hold.
    fields = {"fingerprint": "", "awaits_result": False, "origin": origin.stamp(attempt.database)}
    if attempt.state == State.UNCERTAIN:
        return change(attempt, EventKind.RESTORED, **fields)
    return handoffs.doubt(attempt, EventKind.RESTORED, **fields)


def _release(attempt: EmailAttempt) -> Change:
    return change(attempt, EventKind.RELEASED, origin=origin.stamp(attempt.database))


def _apply(database: str, mails: Mails, rule: store.Rule, observe: Observer) -> None:
    """To every one of them: a mail that someone is changing is waited for."""
    for ids in _batches(mails):
        batch = list(EmailAttempt.objects.using(database).filter(pk__in=ids))
        won = store.commit([*filter(None, map(rule, batch))])
        done = {made.attempt.pk for made in won}
        won += filter(None, (store.revise(a, rule) for a in batch if a.pk not in done))
        observe(won)


def _batches(mails: Mails) -> Iterator[list[UUID]]:
    in_order = mails.order_by("pk").values_list("pk", flat=True)
    ids = list(in_order[:_BATCH])
    while ids:
        yield ids
        ids = list(in_order.filter(pk__gt=ids[-1])[:_BATCH])
