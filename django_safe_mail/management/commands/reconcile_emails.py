import time
from argparse import ArgumentParser
from collections import Counter
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from ...conf import get_conf
from ...lifecycle.changes import Change
from ...models import State
from ...models.attempt import SETTLED_STATES, WAITING_STATES
from ...recovery import provider_checks, reconcile, retention, sweep
from ...storage import clock
from ...storage.databases import all_databases
from ...worker import builders, due

_ROUTINE = {State.SENT, State.CANCELLED}


class Command(BaseCommand):
    help = "Recovers from crashes, settles what evidence can, and delivers the mail that is due."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--dry-run", action="store_true", help="Say what there is to do, and do none of it."
        )
        parser.add_argument(
            "--restored",
            action="store_true",
            help="After restoring a backup, and before any worker starts: mark as uncertain the "
            "mail that may have been sent since the backup. Sends nothing.",
        )

    def handle(self, *, dry_run: bool, restored: bool, verbosity: int, **options: Any) -> None:
        if dry_run:
            self._forecast(restored)
            return
        self._counts: Counter[str] = Counter()
        self._shown_at = 0.0
        self._on_terminal = self.stdout.isatty() and verbosity > 0
        failed = []
        if restored:
            sweep.distrust_backup(self._count)
        else:
            failed = reconcile.run(reconcile.steps(self._count))
        has_news = restored or self._counts.keys() - _ROUTINE
        if self._on_terminal:
            self.stdout.write(f"\r{self._summary()}\x1b[K")
        elif verbosity > 1 or (verbosity and has_news):
            self.stdout.write(self._summary())
        if failed:
            raise CommandError(f"Failed, as the log explains: {'; '.join(failed)}.")

    def _count(self, changes: list[Change]) -> None:
        for change in changes:
            if change.after != change.before and change.after in (*SETTLED_STATES, State.UNCERTAIN):
                self._counts[str(change.after)] += 1
        if self._on_terminal and self._counts and time.monotonic() - self._shown_at > 0.2:
            self._shown_at = time.monotonic()
            self.stdout.write(f"\r{self._summary()}", ending="")
            self.stdout.flush()

    def _summary(self) -> str:
        counts = [f"{self._counts[state]} {state}" for state in State.values if self._counts[state]]
        return ", ".join(counts) or "No mail was settled."

    def _forecast(self, restored: bool) -> None:
        totals: Counter[str] = Counter()
        for db in all_databases():
            if restored:
                at_risk = sweep.possibly_sent_since_backup(db).exclude(state=State.UNCERTAIN)
                totals["would become uncertain"] += at_risk.count()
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
