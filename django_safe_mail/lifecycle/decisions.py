"""What a person, or the application's own code, can decide about a mail."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from django.utils.translation import gettext as _

from ..exceptions import DecisionRefused
from ..models import EmailAttempt, EventKind, Recipient, State, Status
from ..models.attempt import UNSENT_STATES, WAITING_STATES
from ..storage import clock, contents
from ..text import one_line
from . import creation, keys, store
from .changes import Change, change, close, restate
from .evidence import reached
from .handoffs import is_still_valid
from .provider_checks import is_being_replayed

_INHERITED = (
    *("transport", "purpose", "priority", "marketing", "sensitive", "key"),
    *("about_type", "about_id", "about_database"),
    *("subject", "sender", "message_id", "attachments", "format_version", "size", "sha256"),
)


@dataclass(frozen=True)
class Decision:
    states: Collection[State]
    make: Callable[[EmailAttempt], Change]
    check: Callable[[EmailAttempt], str | None] = lambda attempt: None

    def objection(self, attempt: EmailAttempt) -> str | None:
        """Why this cannot be decided now, if it cannot."""
        if attempt.state not in self.states:
            return wrong_state(attempt)
        return self.check(attempt)

    def __call__(self, attempt: EmailAttempt, *, by: object = "", note: str = "") -> EmailAttempt:
        """Decide on the mail as it is now, and return it. Raises DecisionRefused."""

        def rule(current: EmailAttempt) -> Change:
            if objection := self.objection(current):
                raise DecisionRefused(objection)
            made = self.make(current).noting(note=one_line(note, 2000))
            made.actor = one_line(by, 255)
            return made

        if (made := store.revise(attempt, rule)) is None:
            raise DecisionRefused(_("It no longer exists."))
        return made.attempt


def wrong_state(attempt: EmailAttempt) -> str:
    return _("Its state is “%(state)s”.") % {"state": State(attempt.state).label}


def _mark_sent(attempt: EmailAttempt) -> Change:
    recipients = restate(attempt.recipients, Status.UNKNOWN, Status.ACCEPTED)
    accepted_at = attempt.accepted_at or clock.now()
    return close(
        attempt, EventKind.MARKED_SENT, State.SENT, recipients=recipients, accepted_at=accepted_at
    )


def _resend(attempt: EmailAttempt) -> Change:
    if not is_still_valid(attempt):
        raise DecisionRefused(_("The application says that it is no longer valid."))
    now = clock.now()
    successor = EmailAttempt(
        **{name: getattr(attempt, name) for name in _INHERITED},
        state=State.QUEUED if attempt.is_rendered else State.RENDERING,
        resend_of_id=attempt.pk,
        recipients=tuple(Recipient(address) for address in unreached_recipients(attempt)),
        created_at=now,
        due_at=now,
        expires_at=creation.expiry(now, attempt.purpose),
    )
    if attempt.state == State.UNCERTAIN:
        made = close(attempt, EventKind.RESENT, State.DISMISSED)
    else:
        made = change(attempt, EventKind.RESENT)
    made.also = partial(_add_successor, attempt, successor)
    return made.noting(successor=str(successor.pk))


def _add_successor(original: EmailAttempt, successor: EmailAttempt) -> None:
    creation.admit(original.database, [creation.Draft(successor, contents.load_one(original))])
    if original.key and original.state in UNSENT_STATES and original.is_rendered:
        # The key came free when the original failed. The resend must not leave it so.
        lineage = list(_lineage(successor))
        digest = keys.digest_for(original.key, {a for mail in lineage for a in mail.addresses()})
        holder = keys.reserve(original.database, [keys.Key(digest, successor.pk, "")])[digest]
        if holder.attempt_id not in [mail.pk for mail in lineage]:
            raise DecisionRefused(_("Another email with its key has taken its place."))


def unreached_recipients(attempt: EmailAttempt) -> list[str]:
    """Those who are not known to have it, from this mail or from the ones that it repeats."""
    known = reached(recipient for mail in _lineage(attempt) for recipient in mail.recipients)
    return [r.address for r in attempt.recipients if r.address not in known and not r.erasing]


def _lineage(attempt: EmailAttempt) -> Iterator[EmailAttempt]:
    """This mail, and then the ones that it repeats."""
    mails = EmailAttempt.objects.using(attempt.database)
    earlier: EmailAttempt | None = attempt
    while earlier:
        yield earlier
        earlier = mails.filter(pk=earlier.resend_of_id).first() if earlier.resend_of_id else None


def _against_resend(attempt: EmailAttempt) -> str | None:
    if attempt.state == State.CANCELLED and not attempt.resend_of_id:
        return wrong_state(attempt)  # a cancelled resend has used up its original's only one
    # By its history, since the resend itself may have been deleted.
    if attempt.events.using(attempt.database).filter(kind=EventKind.RESENT).exists():
        return _("It has already been resent.")
    if not unreached_recipients(attempt) and (attempt.is_rendered or attempt.state == State.SENT):
        return _("Every recipient already has it.")
    if not attempt.has_content:
        return _("Its content has been erased.")
    return _against_closing(attempt)


def _against_closing(attempt: EmailAttempt) -> str | None:
    if is_being_replayed(attempt):
        return _("The provider is being asked about it right now. Try again in a moment.")
    return None


def _against_hurrying(attempt: EmailAttempt) -> str | None:
    if (next_at := attempt.check_at or attempt.due_at) and next_at <= clock.now():
        return _("That is about to happen already.")
    if attempt.state == State.RENDERING and attempt.build_token:
        return _("It is being built right now.")
    return _against_closing(attempt)


mark_sent = Decision([State.UNCERTAIN], _mark_sent)
resend = Decision(
    [State.UNCERTAIN, State.DISMISSED, State.SENT, *UNSENT_STATES],
    _resend,
    _against_resend,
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
