"""The block list as the application's own code keeps it."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta

from django.utils import timezone

from .lifecycle import blocks
from .models import BlockCause
from .options import read_option
from .storage import clock


def block_address(
    address: str,
    *,
    purposes: Iterable[str] | str | None = None,
    reason: str = "",
    until: datetime | date | timedelta | None = None,
    by: object = "",
) -> None:
    """Leave an address out of all mail, or of mail with these purposes, queued mail included."""
    wanted = blocks.read_address(address)
    names = _read_purposes(purposes)
    blocks.add(wanted, BlockCause.MANUAL, names, reason=reason or "", until=_read_end(until), by=by)
    blocks.screen_again(wanted)


def unblock_address(address: str) -> int:
    """Remove every entry for an address, whatever added it. Returns how many there were."""
    own = blocks.entries().filter(digest=blocks.digest(blocks.read_address(address)))
    return own.exclude(cause=BlockCause.ERASURE).delete()[0]


def _read_purposes(purposes: Iterable[str] | str | None) -> list[str]:
    if purposes is None:
        return [""]
    given = purposes.split(",") if isinstance(purposes, str) else list(purposes)
    if not given:
        raise ValueError("purposes is empty. Leave it out to block all mail.")
    return [read_option("purpose", name or "") for name in given]


def _read_end(until: object) -> datetime | None:
    if until is None:
        return None
    if isinstance(until, timedelta):
        return clock.now() + until
    if not isinstance(until, date) or not 1970 < until.year < 9000:
        raise ValueError("until must be a timedelta, or a date or datetime from 1971 to 8999.")
    moment = until if isinstance(until, datetime) else datetime.combine(until, time())
    return timezone.make_aware(moment) if timezone.is_naive(moment) else moment
