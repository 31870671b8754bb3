from datetime import timedelta
from typing import Any
from unittest import mock
from uuid import uuid4

import factory
from django.core.mail import EmailMessage, EmailMultiAlternatives

from ..backends import OutboxBackend
from ..lifecycle import decisions, handoffs, store
from ..lifecycle.changes import Change, close
from ..models import EmailAttempt, EventKind, State
from ..models.attempt import WAITING_STATES
from ..options import mail_options
from ..runners import wake
from ..submission import send_later
from ..transports.types import Outcome, Verdict

_IN_DOUBT = Outcome(Verdict.UNKNOWN, "reply", "TimeoutError: timed out")
_OUTCOMES = {
    State.SENT: Outcome(Verdict.ACCEPTED, "reply", "250 2.0.0 Ok"),
    State.REFUSED: Outcome(Verdict.PERMANENT, "rcpt", "550 5.1.1 No such user"),
    State.UNCERTAIN: _IN_DOUBT,
    State.DISMISSED: _IN_DOUBT,
}


def build_message(subject: str, body: str, to: list[str]) -> EmailMessage:
    return EmailMultiAlternatives(subject, body, to=to)


class EmailAttemptFactory(factory.base.Factory[EmailAttempt]):
    """Mail in any `state`, with the history that leads there. Nothing is sent.

    Takes `subject`, `body` and `to`, or a whole `message`, and the options of `mail_options()`.
    """

    class Meta:
        model = EmailAttempt

    state = State.QUEUED
    subject = factory.declarations.Sequence(lambda n: f"Mail {n}")
    body = "Hello."
    to = factory.declarations.Sequence(lambda n: [f"person{n}@example.com"])
    message = None

    @classmethod
    def _create(cls, model_class: Any, *args: Any, **given: Any) -> EmailAttempt:
        state, message = State(given.pop("state")), given.pop("message")
        parts = [given.pop(name) for name in ("subject", "body", "to")]
        if message and state == State.RENDERING:
            raise ValueError("Mail that is still to be built has no message.")
        # A worker that was woken would race with the moves below.
        with mock.patch.object(wake, "for_mail"), mail_options(**given) as block:
            if state == State.RENDERING:
                send_later(build_message, *parts)
            elif not OutboxBackend().send_messages([message or build_message(*parts)]):
                raise ValueError("A mail needs a recipient.")
        if block.suppressed:
            raise ValueError("These recipients already have a mail under this key.")
        (attempt,) = block.queued
        _move(attempt, state)
        attempt.refresh_from_db()
        return attempt


def _move(attempt: EmailAttempt, state: State) -> None:
    if state == State.CANCELLED:
        decisions.cancel(attempt)
    elif state == State.EXPIRED:
        store.revise(attempt, lambda current: close(current, EventKind.EXPIRED, State.EXPIRED))
    elif state not in WAITING_STATES and not store.revise(attempt, _claim):
        raise ValueError("Mail that is not due yet cannot have been handed over.")
    if outcome := _OUTCOMES.get(state):
        store.revise(attempt, lambda current: _report(current, outcome))
    if state == State.DISMISSED:
        decisions.dismiss(attempt)


def _claim(attempt: EmailAttempt) -> Change | None:
    return handoffs.claim(attempt, uuid4(), timedelta(seconds=120))


def _report(attempt: EmailAttempt, outcome: Outcome) -> Change | None:
    assert attempt.claim_token is not None
    return handoffs.report(attempt, attempt.claim_token, attempt.addresses(), outcome)
