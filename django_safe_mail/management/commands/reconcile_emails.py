import time
from argparse import ArgumentParser
from collections import Counter
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from ...conf import get_conf
from ...lifecycle.changes import Change
from ...logs import run_logged
from ...models import EventKind, State
from ...models.attempt import SETTLED_STATES, WAITING_STATES
from ...recovery import copies, provider_checks, reconcile, retention, sweep
from ...recovery.health import get_health
from ...recovery.troubles import find_troubles
from ...storage import clock, origin
from ...storage.databases import all_databases
from ...worker import builders, due

_ENDINGS = {*SETTLED_STATES, State.UNCERTAIN}
_ROUTINE = {State.SENT, State.CANCELLED}
_RELEASED = "released"
_STOPS_MAIL = {"failing", "sender", "foreign", "database"}


class Command(BaseCommand):
    help = "Recovers from crashes, settles what evidence can, and delivers the mail that is due."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--dry-run", action="store_true", help="Say what there is to do, and do none of it."
        )
        after = parser.add_mutually_exclusive_group()
        after.add_argument(
            "--restored",
            action="store_true",
            help="After restoring a backup: mark as uncertain the mail that may have been sent "
            "since the backup. Sends nothing.",
        )
        after.add_argument(
            "--moved",
            action="store_true",
            help="After moving the database, if this is now the only copy and nothing was sent "
            "from the old one since: release the mail that was queued there. Sends nothing.",
        )

    def handle(
        self, *, dry_run: bool, restored: bool, moved: bool, verbosity: int, **options: Any
    ) -> None:
        if restored and moved:  # call_command() does not check its keyword arguments
            raise CommandError("Give either --restored or --moved.")
        if dry_run:
            self._forecast(restored, moved)
            return
        self._counts: Counter[str] = Counter()
        self._shown_at = 0.0
        self._on_terminal = self.stdout.isatty() and verbosity > 0
        failed = []
        if restored:
            copies.distrust_backup(self._count)
        elif moved:
            copies.release(self._count)
        else:
            failed = reconcile.run(reconcile.steps(self._count))
        summary = self._summary() or ("No mail was held." if moved else "No mail was settled.")
        has_news = restored or moved or self._counts.keys() - _ROUTINE
        if self._on_terminal:
            self.stdout.write(f"\r{summary}\x1b[K")
        elif verbosity > 1 or (verbosity and has_news):
            self.stdout.write(summary)
        if verbosity and not run_logged("Looking for trouble", self._show_troubles):
            failed.append("Looking for trouble")
        if failed:
            raise CommandError(f"Failed, as the log explains: {'; '.join(failed)}.")

    def _show_troubles(self) -> None:
        """Cron passes on what is printed, and so tells of an outage that no alert can get past."""
        for trouble in find_troubles(get_health()):
            if trouble.kind in _STOPS_MAIL:
                self.stdout.write(trouble.text)

    def _count(self, changes: list[Change]) -> None:
        for change in changes:
            if change.kind == EventKind.RELEASED:
                self._counts[_RELEASED] += 1
            elif change.after != change.before and change.after in _ENDINGS:
                self._counts[str(change.after)] += 1
        if self._on_terminal and self._counts and time.monotonic() - self._shown_at > 0.2:
            self._shown_at = time.monotonic()
            self.stdout.write(f"\r{self._summary()}", ending="")
            self.stdout.flush()

    def _summary(self) -> str:
        names = [*State.values, _RELEASED]
        return ", ".join(f"{self._counts[name]} {name}" for name in names if self._counts[name])

    def _forecast(self, restored: bool, moved: bool) -> None:
        totals: Counter[str] = Counter()
        for db in all_databases():
            if restored:
                at_risk = copies.possibly_sent_since_backup(db).exclude(state=State.UNCERTAIN)
                totals["would become uncertain"] += at_risk.count()
                continue
            if moved:
                totals["would be released"] += origin.held(db).count()
                continue
            is_due = {"due_at__lte": clock.now(), "expires_at__gt": clock.now()}
            totals["would become uncertain"] += sweep.stale_claims(db).count()
            totals["would expire"] += sum(sweep.overdue(db, s).count() for s in WAITING_STATES)
            totals["would be dismissed"] += sweep.dismissable(db).count()
            totals["due to be built"] += builders.waiting(db).filter(**is_due).count()
            for name in get_conf().transports:
                totals["due to be sent"] += due.waiting(db, name).filter(**is_due).count()
                totals["due to be asked about"] += provider_checks.due(db, name).count()
            totals["would lose their content"] += retention.old_content(db).count()
            totals["would be deleted"] += retention.old_history(db).count()
        lines = [f"{count} {what}" for what, count in totals.items() if count]
        self.stdout.write("\n".join(lines) or "Nothing to do.")
