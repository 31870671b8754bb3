"""Entries of the block list. They live in the home database, whichever one holds the mail."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import partial
from itertools import batched

from django.db import connections, transaction
from django.db.models import F, QuerySet

from ..conf import get_conf
from ..message.addresses import canonical, envelope_address
from ..models import BlockCause, BlockedAddress, EmailAttempt
from ..storage import clock, databases
from ..text import addresses_in, one_line, only_codes
from ..transports.smtp_replies import says_no_such_address
from ..transports.types import Outcome, Verdict

_DIGESTS_AT_ONCE = 900  # SQLite's least limit is 999 values
_ONE_ADDRESS = re.compile(r'(?!\*@)(?:[^\s@,;<>]+|".+")@(?:[\w-]+(?:\.[\w-]+)*|\[\S+\])')


def read_address(given: object) -> str:
    """One address as a person typed or pasted it. Raises ValueError."""
    text = str(given).strip(" \t\r\n,;.")
    address = canonical(re.sub(r"(?i)^mailto:", "", text))
    several = len(set(addresses_in(text.lower()))) > 1
    if several or not address.isprintable() or not _ONE_ADDRESS.fullmatch(address):
        raise ValueError(f"{given!r} is not an email address.")
    with suppress(ValueError):  # as a mail's recipient is spelled, so without needless quotes
        return envelope_address(address)
    return address


def digest(address: str) -> str:
    """Not keyed, so that a new SECRET_KEY unblocks nobody."""
    return hashlib.sha256(canonical(address).encode(errors="surrogatepass")).hexdigest()


def entries() -> QuerySet[BlockedAddress]:
    return BlockedAddress.objects.using(databases.home())


def find(addresses: Iterable[str]) -> dict[str, list[BlockedAddress]]:
    """The entries of those addresses that have any."""
    digests = {address: digest(address) for address in set(addresses)}
    found = defaultdict(list)
    for wanted in batched(digests.values(), _DIGESTS_AT_ONCE):
        for entry in entries().filter(digest__in=wanted):
            found[entry.digest].append(entry)
    return {address: found[key] for address, key in digests.items() if key in found}


def is_in_force(entry: BlockedAddress) -> bool:
    return entry.until is None or entry.until > clock.now()


def applies(entry: BlockedAddress, attempt: EmailAttempt) -> bool:
    if entry.purpose not in ("", attempt.purpose) or not is_in_force(entry):
        return False
    if entry.cause == BlockCause.ERASURE:  # the person may sign up again
        return bool(attempt.created_at <= entry.created_at)
    return entry.cause == BlockCause.MANUAL or _heeds_automatic_entries(attempt)


def _heeds_automatic_entries(attempt: EmailAttempt) -> bool:
    """In an outage, big providers have called good addresses unknown. An invoice must still go."""
    purpose = get_conf().purpose(attempt.purpose)
    return attempt.marketing or purpose.marketing or purpose.use_automatic_blocks


def add(
    address: str,
    cause: BlockCause,
    purposes: Collection[str] = ("",),
    *,
    reason: object = "",
    until: datetime | None = None,
    by: object = "",
    show_address: bool = True,
) -> None:
    """An entry replaces the one with the same address, cause and purpose."""
    details = {
        "address": canonical(address)[:255] if show_address else "",
        "reason": one_line(reason, 255),
        "actor": one_line(by, 255),
        "created_at": clock.now(),
        "until": until,
    }
    unique = ["digest", "purpose", "cause"]
    features = connections[databases.home()].features
    entries().bulk_create(
        [
            BlockedAddress(digest=digest(address), purpose=purpose, cause=cause.value, **details)
            for purpose in sorted(set(purposes))
        ],
        update_conflicts=True,
        update_fields=list(details),
        unique_fields=unique if features.supports_update_conflicts_with_target else None,
    )


def add_automatic(attempt: EmailAttempt, address: str, cause: BlockCause, reply: str = "") -> None:
    """After a hard bounce, complaint or unsubscribe that was reported for this mail."""
    named = [r for r in attempt.recipients if r.address.lower() == canonical(address)]
    if not named:
        return
    is_one_list = cause == BlockCause.UNSUBSCRIBE and _heeds_automatic_entries(attempt)
    is_erased = named[0].erasing
    reason = "" if is_erased else only_codes(reply) if attempt.sensitive else reply
    purpose = attempt.purpose if is_one_list else ""
    add(address, cause, [purpose], reason=reason, show_address=not is_erased)
    # A worker may be the caller, and must not wait for an application's open `cancel()`.
    _raise_versions(address, skip_locked=True)


def after_refusals(attempt: EmailAttempt, outcome: Outcome) -> Callable[[], None] | None:
    """What adds the recipients of whom the server said that they do not exist, if any."""
    bounced = {
        address: answer.reply
        for address, answer in outcome.answers.items()
        if answer.verdict is Verdict.PERMANENT and says_no_such_address(answer.reply)
    }

    def add_all() -> None:
        for address, reply in sorted(bounced.items()):
            add_automatic(attempt, address, BlockCause.BOUNCE, reply)

    return add_all if bounced else None


def forget(address: str) -> None:
    """Keep only the digests of an address's entries, which is all that they need to work."""
    entries().filter(digest=digest(address)).update(address="", reason="")


def screen_again(address: str) -> None:
    """Have workers check the mail to an address again, once a new entry has been committed.

    They check mail when they read it ahead, and a claim holds only for the version they read.
    """
    raise_versions = partial(_raise_versions, address, skip_locked=False)
    databases.after_commits(databases.open_transactions(), raise_versions)


def _raise_versions(address: str, *, skip_locked: bool) -> None:
    def raise_in(database: str) -> None:
        queued = EmailAttempt.objects.using(database).queued()
        if not (ids := list(queued.to(address).values_list("pk", flat=True))):
            return
        mails = queued.filter(pk__in=ids)
        can_lock = connections[database].features.has_select_for_update_skip_locked
        with transaction.atomic(database) if can_lock else nullcontext():
            if can_lock:
                locked = mails.select_for_update(skip_locked=skip_locked).order_by("pk")
                mails = queued.filter(pk__in=list(locked.values_list("pk", flat=True)))
            mails.update(version=F("version") + 1)

    databases.in_each(raise_in)
