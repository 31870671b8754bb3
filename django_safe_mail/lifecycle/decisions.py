"""What a person, or the application's own code, can decide about one mail or a batch."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.utils.translation import gettext as _

from ..exceptions import DecisionRefused
from ..models import EmailAttempt, EventKind, State, Status
from ..models.attempt import UNSENT_STATES, WAITING_STATES
from ..storage import clock
from ..text import one_line
from . import resends, store
from .changes import Change, change, close
from .history import History
from .provider_checks import is_being_replayed

BATCH = 500
"""The most mails to decide on in one call."""

Check = Callable[[EmailAttempt, History], str | None]
"""Says why a mail must be left as it is, if it must."""


class Result(NamedTuple):
    made: list[Change]
    refusals: dict[UUID, str]


@dataclass(frozen=True)
class Decision:
    states: Collection[State]
    make: Callable[[EmailAttempt], Change]
    check: Check = lambda attempt, history: None
    prepare: Callable[[Sequence[Change], History], dict[UUID, str]] = lambda changes, history: {}
    """Runs under the lock, just before the changes are written. It may still refuse some."""

    def objection(self, attempt: EmailAttempt, history: History | None = None) -> str | None:
        """Why this cannot be decided now, if it cannot."""
        if attempt.state not in self.states:
            return wrong_state(attempt)
        return self.check(attempt, history or History([attempt]))

    def __call__(self, attempt: EmailAttempt, *, by: object = "", note: str = "") -> EmailAttempt:
        """Decide on the mail as it is now, and return it. Raises DecisionRefused."""
        current = list(EmailAttempt.objects.using(attempt.database).filter(pk=attempt.pk))
        made, refusals = self.apply(current, by=by, note=note)
        if not made:
            raise DecisionRefused(refusals.get(attempt.pk) or _("It no longer exists."))
        return made[0].attempt

    def apply(
        self,
        mails: Sequence[EmailAttempt],
        *,
        by: object = "",
        note: str = "",
        confirmation: str = "",
        objection: Check | None = None,
    ) -> Result:
        """Decide on a batch in one database. Mail that has been deleted is not in the result.

        `objection` takes the place of the decision's own, which it must include.
        """
        result, objection = Result([], {}), objection or self.objection
        actor, note = one_line(by, 255), one_line(note, 2000)
        while mails:
            # Before any lock is taken, since `still_valid` may be slow.
            history, changes, refused = History(mails), [], []
            for mail in mails:
                result.refusals.pop(mail.pk, None)
                if reason := objection(mail, history):
                    result.refusals[mail.pk] = reason
                    refused.append(mail)
                else:
                    made = self.make(mail).noting(note=note, confirmation=confirmation)
                    changes.append(_signed(made, actor))
            # A reason may rest on half of a decision that was committed between two of our reads.
            mails = _changed_since(refused)
            if changes:
                mails += self._write(changes, history, result)
        return result

    def _write(self, changes: list[Change], history: History, result: Result) -> list[EmailAttempt]:
        """Returns the mail that someone else has changed meanwhile, to be judged again."""
        table = EmailAttempt.objects.using(changes[0].attempt.database)
        with transaction.atomic(table.db):
            mails = store.lock(table.filter(pk__in=[made.attempt.pk for made in changes]))
            versions = dict(mails.values_list("pk", "version"))
            stale = {
                c.attempt.pk for c in changes if versions.get(c.attempt.pk) != c.attempt.version
            }
            if current := [made for made in changes if made.attempt.pk not in stale]:
                result.refusals.update(self.prepare(current, history))
                result.made.extend(
                    store.commit([c for c in current if c.attempt.pk not in result.refusals])
                )
            return list(mails.filter(pk__in=stale)) if stale else []


def _changed_since(mails: list[EmailAttempt]) -> list[EmailAttempt]:
    """Those that are no longer as they were read, as they are now."""
    if not mails:
        return []
    table, read = EmailAttempt.objects.using(mails[0].database), {m.pk: m.version for m in mails}
    versions = table.filter(pk__in=read).values_list("pk", "version")
    return list(table.filter(pk__in=[pk for pk, version in versions if version > read[pk]]))


def wrong_state(attempt: EmailAttempt) -> str:
    return _("Its state is “%(state)s”.") % {"state": State(attempt.state).label}


def _signed(made: Change, actor: str) -> Change:
    made.actor = actor
    if made.kind == EventKind.MARKED_SENT:
        made.fields["marked_sent_by"] = actor
    return made


def _mark_sent(attempt: EmailAttempt) -> Change:
    recipients = tuple(
        r._replace(status=Status.ACCEPTED, marked_sent=True) if r.status == Status.UNKNOWN else r
        for r in attempt.recipients
    )
    accepted_at = attempt.accepted_at or clock.now()
    return close(
        attempt, EventKind.MARKED_SENT, State.SENT, recipients=recipients, accepted_at=accepted_at
    )


def _move(transport: str, attempt: EmailAttempt) -> Change:
    # The old transport's refusals no longer count, but a `send_at` does.
    due_at = min(attempt.due_at, clock.now()) if attempt.tries else attempt.due_at
    fields = {"needs_own_transport": False, "refused_at": None, "retries": 0, "due_at": due_at}
    made = change(attempt, EventKind.MOVED, transport=transport, **fields)
    return made.noting(moved_from=attempt.transport, moved_to=transport)


def _against_resend(attempt: EmailAttempt, history: History) -> str | None:
    # A mail can be resent once. If that resend was cancelled, it may be resent itself, or its
    # recipients could never be reached.
    may_revive = attempt.is_resend or history.all_were_left_out(attempt)
    if attempt.state == State.CANCELLED and not may_revive:
        return wrong_state(attempt)
    return _against_closing(attempt, history) or resends.objection(attempt, history)


def _against_closing(attempt: EmailAttempt, history: History) -> str | None:
    if is_being_replayed(attempt):
        return _("The provider is being asked about it right now. Try again in a moment.")
    return None


def _against_hurrying(attempt: EmailAttempt, history: History) -> str | None:
    if (next_at := attempt.check_at or attempt.due_at) and next_at <= clock.now():
        return _("It is due already.")
    if attempt.state == State.RENDERING and attempt.build_token:
        return _("It is being built right now.")
    return _against_closing(attempt, history)


def move_to(transport: str, check: Check = lambda attempt, history: None) -> Decision:
    def against(attempt: EmailAttempt, history: History) -> str | None:
        if attempt.transport == transport:
            return _("It is on that transport already.")
        return check(attempt, history)

    return Decision([State.QUEUED], partial(_move, transport), against)


mark_sent = Decision([State.UNCERTAIN], _mark_sent)
resend = Decision(
    [State.UNCERTAIN, State.DISMISSED, State.SENT, *UNSENT_STATES],
    resends.close_original,
    _against_resend,
    resends.add_successors,
)
dismiss = Decision(
    [State.UNCERTAIN],
    lambda attempt: close(attempt, EventKind.DISMISSED, State.DISMISSED),
    _against_closing,
)
cancel = Decision(
    WAITING_STATES,
    lambda attempt: close(attempt, EventKind.CANCELLED, State.CANCELLED),
)
send_now = Decision(
    WAITING_STATES,
    lambda attempt: change(attempt, EventKind.HURRIED, due_at=clock.now()),
    _against_hurrying,
)
ask_provider = Decision(
    [State.UNCERTAIN],
    lambda attempt: change(attempt, EventKind.ASKED, check_at=clock.now()),
    _against_hurrying,
)
