import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.core.serializers.json import DjangoJSONEncoder

from ...lifecycle.keys import states_under
from ...models import EmailAttempt, State
from ...recovery.status import DAYS, OutboxStatus, TransportStatus, get_status
from ...recovery.troubles import find_troubles
from ...storage.databases import all_databases, find, find_all
from ...text import one_line, reply_code
from ...transports.staging import current_guard

_MOST_HISTORIES = 20
_IMPERSONAL = (
    *("transport", "moved_to", "verdict", "phase", "timings"),
    *("result", "fate", "content_differed", "successor"),
)


class Command(BaseCommand):
    help = (
        "Shows the outbox's health, a mail's history or a key's progress, without personal data. "
        "Exits 1 while any mail is uncertain, held or overdue, or a transport is failing."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("mail", nargs="?", help="A mail's id or key.")
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print JSON.")

    def handle(self, *, mail: str | None, as_json: bool, **options: Any) -> None:
        if mail is not None:
            self._show_mail(one_line(mail), as_json)
            return
        status = get_status()
        self._print(status.as_dict(), as_json, _overview(status))
        if not status.healthy:
            uncertain = status.unsettled[State.UNCERTAIN]
            reasons = [f"{uncertain} uncertain."] if uncertain else []
            raise CommandError(" ".join([*reasons, *(t.summary for t in find_troubles(status))]))

    def _show_mail(self, id_or_key: str, as_json: bool) -> None:
        if attempt := find(id_or_key):
            mails = [attempt]
        else:
            found = {
                pk: state
                for database in all_databases()
                for pk, state in states_under(id_or_key, database).items()
            }
            if not found:
                raise CommandError(f"No mail has the id or key {id_or_key!r}.", returncode=2)
            if len(found) > _MOST_HISTORIES:
                progress = _progress(Counter(found.values()))
                self._print(progress, as_json, _summary(progress))
                return
            mails = sorted(find_all(found), key=attrgetter("created_at"))
        histories = [_history(mail) for mail in mails]
        self._print(histories, as_json, [*_story(history) for history in histories])

    def _print(self, data: object, as_json: bool, lines: list[str]) -> None:
        text = json.dumps(data, cls=DjangoJSONEncoder, indent=2) if as_json else "\n".join(lines)
        self.stdout.write(text)


def _progress(counts: Counter[str]) -> dict[str, Any]:
    return {"total": counts.total(), "states": {s: counts[s] for s in State.values if counts[s]}}


def _summary(progress: dict[str, Any]) -> list[str]:
    heading = f"{progress['total']} mails have this key. Give a mail's id to see its history."
    return [heading, *_table([["State", "Mails"], *progress["states"].items()])]


def _history(attempt: EmailAttempt) -> dict[str, Any]:
    events = [
        {"at": event.at, "event": event.kind, "state": event.state or None}
        | {name: event.detail[name] for name in _IMPERSONAL if name in event.detail}
        | ({"code": code} if (code := reply_code(event.detail.get("reply", ""))) else {})
        for event in attempt.events.using(attempt.database).order_by("pk")
    ]
    names = ("id", "state", "transport", "purpose", "created_at", "due_at", "resend_of_id")
    recipients = dict(Counter(recipient.status for recipient in attempt.recipients))
    return {name: getattr(attempt, name) for name in names} | {
        "recipients": recipients,
        "events": events,
    }


def _story(history: dict[str, Any]) -> list[str]:
    recipients = ", ".join(f"{count} {status}" for status, count in history["recipients"].items())
    rows = [[_time(history["created_at"]), "created", "", ""]]
    for event in history["events"]:
        facts = " ".join(f"{name}={value}" for name, value in list(event.items())[3:])
        rows.append([_time(event["at"]), event["event"], event["state"] or "", facts])
    heading = f"{history['id']}: {history['state']}, on {history['transport']}"
    return [f"{heading} (recipients: {recipients or 'not known yet'})", *_table(rows), ""]


def _overview(status: OutboxStatus) -> list[str]:
    days = list(status.outcomes.values())
    lines = _table([["Unsettled", "Now"], *status.unsettled.items()])
    settled = [[state, count, sum(day[state] for day in days)] for state, count in days[-1].items()]
    lines += ["", *_table([["Settled", "Today", f"{DAYS} days"], *settled])]
    lines += [f"Duplicates suppressed in {DAYS} days: {status.suppressed}", ""]
    clocks = [
        [name, *("-" if v is None else v for v in vars(p).values())]
        for name, p in status.seconds.items()
    ]
    lines += [*_table([["Seconds", "Mails", "p50", "p95", "p99"], *clocks]), ""]
    transports = [
        [t.name, t.due, f"{t.waited_seconds:.0f} s", _time(t.worker_seen_at), _condition(t)]
        for t in status.transports
    ]
    lines += _table([["Transport", "Due", "Waited", "Worker seen", "Condition"], *transports])
    warning = " NO SWEEP IS RUNNING." if status.sweep_missing else ""
    lines += ["", f"Last sweep: {_time(status.swept_at)}.{warning}"]
    if current_guard():
        lines.append("The staging guard is on: ALLOW_ONLY and REDIRECT_TO decide who gets mail.")
    return lines + [trouble.text for trouble in find_troubles(status)]


def _condition(transport: TransportStatus) -> str:
    conditions = {
        "not in settings": not transport.configured,
        "paused": transport.paused,
        "OVERDUE": transport.overdue,
        "NO WORKER": transport.worker_missing,
        f"failing: {transport.last_error}": transport.failing,
        "SENDER HELD": transport.held_senders,
        f"{transport.unsent_in_a_row} UNSENT IN A ROW": transport.unsent_in_a_row,
    }
    return ", ".join(text for text, holds in conditions.items() if holds) or "fine"


def _time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC" if moment else "never"


def _table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return [
        "  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in rows
    ]
