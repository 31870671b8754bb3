"""The changes that only the passing of time calls for."""

from django.db.models import Q, QuerySet

from ..conf import get_conf
from ..lifecycle import decisions, handoffs, store
from ..lifecycle.changes import Change, Observer
from ..models import EmailAttempt, State, TransportState
from ..models.attempt import WAITING_STATES
from ..models.breaker import ALL_SENDERS
from ..storage import clock, origin
from ..storage.databases import in_each
from ..worker import transport_state

_BATCH = 200

Mails = QuerySet[EmailAttempt]


def stale_claims(database: str) -> Mails:
    return origin.local(database).filter(state=State.CLAIMED, claim_expires_at__lte=clock.now())


def overdue(database: str, state: State) -> Mails:
    return origin.local(database).filter(state=state, expires_at__lte=clock.now())


def dismissable(database: str) -> Mails:
    due = Q(pk__in=[])
    for name, purpose in get_conf().purposes.items():
        if purpose.on_uncertain == "dismiss":
            due |= Q(purpose=name, doubted_at__lte=clock.now() - purpose.dismiss_after)
    return origin.local(database).filter(due, state=State.UNCERTAIN)


def sweep(observe: Observer = lambda changes: None) -> None:
    def sweep_one(database: str) -> None:
        _apply(stale_claims(database), handoffs.give_up_claim, observe)
        for state in WAITING_STATES:
            _apply(overdue(database, state), handoffs.expire, observe)
        _apply(dismissable(database), _dismiss, observe)

    in_each(sweep_one)
    for name in get_conf().transports:
        transport_state.update(name, _swept)


def _swept(state: TransportState) -> dict[str, object]:
    """A sender whose mail has all gone, one way or another, is no longer held."""
    conf = get_conf()
    users = [name for name in conf.transports if conf.transports[state.name] in conf.routes(name)]

    def has_mail(sender: str) -> bool:
        mails = EmailAttempt.objects.queued().filter(transport__in=users, sender__iexact=sender)
        return any(in_each(lambda database: mails.using(database).exists()))

    quiet_since = clock.now() - conf.overdue_after
    breakers = {
        sender: breaker
        for sender, breaker in state.breakers.items()
        if sender == ALL_SENDERS or breaker.tried_at > quiet_since or has_mail(sender)
    }
    return {"breakers": breakers, "swept_at": clock.now(), "previous_sweep_at": state.swept_at}


def _dismiss(attempt: EmailAttempt) -> Change | None:
    if decisions.dismiss.objection(attempt):
        return None
    return decisions.dismiss.make(attempt).noting(
        reply="Its purpose says to dismiss it after a wait."
    )


def _apply(mails: Mails, rule: store.Rule, observe: Observer) -> None:
    while won := store.commit([*filter(None, map(rule, mails[:_BATCH]))]):
        observe(won)
