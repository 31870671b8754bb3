"""A resend is a new mail with the same content, for those who are not known to have it."""

from collections.abc import Sequence
from uuid import UUID

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from ..models import EmailAttempt, EventKind, Recipient, State
from ..models.attempt import new_id
from ..storage import clock, contents, origin
from . import creation, keys
from .changes import Change, change, close
from .handoffs import is_still_valid
from .history import History

_INHERITED = (
    *("transport", "purpose", "priority", "marketing", "sensitive", "key"),
    *("about_type", "about_id", "about_database"),
    *("subject", "sender", "message_id", "attachments", "format_version", "size", "sha256"),
)
_KEY_IS_TAKEN = gettext_lazy("Another email with its key has taken its place.")


def objection(attempt: EmailAttempt, history: History) -> str | None:
    if origin.is_held(attempt):
        return _("It is held, since it was queued in another database.")
    if history.was_resent(attempt):
        return _("It has already been resent.")
    if not history.unreached(attempt) and (attempt.is_rendered or attempt.state == State.SENT):
        return _("Every recipient already has it.")
    if not attempt.has_content:
        return _("Its content has been erased.")
    if history.key_is_taken(attempt):
        return str(_KEY_IS_TAKEN)
    if not is_still_valid(attempt):
        return _("The application says that it is no longer valid.")
    return None


def close_original(attempt: EmailAttempt) -> Change:
    if attempt.state == State.UNCERTAIN:
        made = close(attempt, EventKind.RESENT, State.DISMISSED)
    else:
        made = change(attempt, EventKind.RESENT)
    return made.noting(successor=str(new_id()))


def add_successors(changes: Sequence[Change], history: History) -> dict[UUID, str]:
    """Call it before the changes are written, since closing a sensitive mail erases its content.

    Returns why some originals get no resend after all.
    """
    database = changes[0].attempt.database
    successors = {c.attempt: _successor(c, history) for c in changes}
    # A key came free when its mail failed. The resend must not leave it so.
    wanted = {
        original: keys.Key(digest, successor.pk, "")
        for original, successor in successors.items()
        if (digest := history.freed_key(original))
    }
    holders = keys.reserve(database, list(wanted.values()))
    refusals = {
        original.pk: str(_KEY_IS_TAKEN)
        for original, key in wanted.items()
        if (holder := holders[key.digest]) != key
        and not history.is_in_chain(holder.attempt_id, original)
    }
    for group in contents.load_in_groups([mail for mail in successors if mail.pk not in refusals]):
        drafts = [creation.Draft(successors[mail], packed) for mail, packed in group]
        creation.admit(database, drafts)
    return refusals


def _successor(resent: Change, history: History) -> EmailAttempt:
    original, now = resent.attempt, clock.now()
    return EmailAttempt(
        **{name: getattr(original, name) for name in _INHERITED},
        id=UUID(resent.detail["successor"]),
        state=State.QUEUED if original.is_rendered else State.RENDERING,
        resend_of_id=original.pk,
        is_resend=True,
        recipients=tuple(Recipient(address) for address in history.unreached(original)),
        created_at=now,
        due_at=now,
        expires_at=creation.expiry(now, original.purpose),
    )
