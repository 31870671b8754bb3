"""What a decision needs to know beyond a mail's own row, read for a whole batch at once."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from uuid import UUID

from ..message.frozen import Fields, FrozenMessage
from ..models import EmailAttempt, Event, EventKind, State, Status
from ..models.attempt import UNSENT_STATES, WAITING_STATES
from ..storage import contents
from . import keys
from .evidence import reached

_DECISIONS = (
    *(EventKind.MARKED_SENT, EventKind.RESENT, EventKind.DISMISSED, EventKind.CANCELLED),
    *(EventKind.HURRIED, EventKind.ASKED, EventKind.MOVED),
)


class History:
    """Of mails in one database. Each kind of fact is read when it is first asked for."""

    def __init__(self, mails: Sequence[EmailAttempt]) -> None:
        self._mails, self._database = mails, mails[0].database

    def decisions(self, mail: EmailAttempt) -> list[Event]:
        """Oldest first."""
        return [event for event in self._events.get(mail.pk, []) if event.kind in _DECISIONS]

    def all_were_left_out(self, mail: EmailAttempt) -> bool:
        """It was cancelled by the block list or the staging guard, and not by a decision."""
        return mail.state == State.CANCELLED and any(
            (event.kind, event.state) == (EventKind.LEFT_OUT, State.CANCELLED)
            for event in self._events.get(mail.pk, [])
        )

    def was_resent(self, mail: EmailAttempt) -> bool:
        """By its events, since the resend itself may have been deleted."""
        return any(event.kind == EventKind.RESENT for event in self.decisions(mail))

    def earlier(self, mail: EmailAttempt) -> list[EmailAttempt]:
        """The mail that this one repeats, the one that that repeats, and so on."""
        found = self._earlier.get(mail.resend_of_id) if mail.resend_of_id else None
        return [found, *self.earlier(found)] if found else []

    def unreached(self, mail: EmailAttempt) -> list[str]:
        """Those who are not known to have it, from this mail or from an earlier one."""
        chain = [mail, *self.earlier(mail)]
        known = reached(r for each in chain for r in each.recipients)
        return [r.address for r in mail.recipients if r.address not in known and not r.erasing]

    def freed_key(self, mail: EmailAttempt) -> str | None:
        """The digest of the key that came free when this mail failed, if one did."""
        if not (mail.key and mail.state in UNSENT_STATES and mail.is_rendered):
            return None
        chain = [mail, *self.earlier(mail)]
        return keys.digest_for(mail.key, {a for each in chain for a in each.addresses()})

    def key_is_taken(self, mail: EmailAttempt) -> bool:
        holder = self._key_holders.get(self.freed_key(mail) or "")
        return holder is not None and not self.is_in_chain(holder.attempt_id, mail)

    def is_in_chain(self, attempt_id: UUID, mail: EmailAttempt) -> bool:
        return any(each.pk == attempt_id for each in [mail, *self.earlier(mail)])

    def message_fields(self, mail: EmailAttempt) -> Fields | None:
        """None if it is erased, damaged or not built yet."""
        return self._message_fields.get(mail.pk)

    def view(self, mail: EmailAttempt, *, with_earlier: bool = True) -> str:
        """A digest of what a decision on this mail rests on.

        Not its version: a fruitless look-up or one more deferred try changes nobody's mind.
        """
        results = [
            (r.address, str(r.status), r.bounced)
            for each in [mail, *(self.earlier(mail) if with_earlier else ())]
            for r in each.recipients
            if r.status != Status.WAITING
        ]
        state = State.QUEUED if mail.state in WAITING_STATES else mail.state
        facts = (str(state), mail.transport, mail.doubted_at, self.was_resent(mail), results)
        return hashlib.blake2s(repr(facts).encode(), digest_size=4).hexdigest()

    @cached_property
    def _events(self) -> dict[UUID, list[Event]]:
        events = Event.objects.using(self._database).filter(
            attempt__in=[mail.pk for mail in self._mails],
            kind__in=[*_DECISIONS, EventKind.LEFT_OUT],
        )
        found = defaultdict(list)
        for event in sorted(events, key=lambda event: event.pk):
            found[event.attempt_id].append(event)
        return found

    @cached_property
    def _earlier(self) -> dict[UUID, EmailAttempt]:
        found: dict[UUID, EmailAttempt] = {}
        generation = self._mails
        while ids := [mail.resend_of_id for mail in generation if mail.resend_of_id]:
            generation = list(EmailAttempt.objects.using(self._database).filter(pk__in=ids))
            found |= {mail.pk: mail for mail in generation}
        return found

    @cached_property
    def _message_fields(self) -> dict[UUID, Fields]:
        found = {}
        for mail, packed in itertools.chain.from_iterable(contents.load_in_groups(self._mails)):
            with suppress(ValueError):
                found[mail.pk] = FrozenMessage.unpack(packed, mail.sha256).fields
        return found

    @cached_property
    def _key_holders(self) -> dict[str, keys.Key]:
        freed = [keys.Key(d, mail.pk, "") for mail in self._mails if (d := self.freed_key(mail))]
        return keys.holders(self._database, freed)
