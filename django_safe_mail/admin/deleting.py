"""Deleting settled mail. Django's own page has a field for each, and so stops at 1,000."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from django.contrib import admin
from django.db import transaction
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..lifecycle import erasure, store
from ..lifecycle.history import History
from ..models import EmailAttempt
from .confirming import ConfirmPage, Results
from .page import DELETE, VIEW, admin_url


class DeletePage(ConfirmPage):
    permissions = (VIEW, DELETE)
    label = _("Delete")
    risk = _("Its content and history are deleted for good. A key that it used stays used.")
    likely = Q(settled_at__isnull=False)

    def setup(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().setup(request, *args, **kwargs)
        self.url = admin_url(self.site, "delete_selected")
        self._model_admin = self.site.get_model_admin(EmailAttempt)

    def objection(self, mail: EmailAttempt, history: History) -> str | None:
        if not mail.settled_at:
            return gettext("It is not settled yet.")
        if not self._model_admin.has_delete_permission(self.request, mail):
            return gettext("You may not delete it.")
        return None

    def digest(self, mail: EmailAttempt, history: History) -> str:
        # A resend has not changed just because this deletion took its original first.
        return history.view(mail, with_earlier=False)

    def missing(self) -> None:
        """It is gone, as was asked: after a double click, the first has deleted it."""

    def carry_out(self, batches: Iterable[list[EmailAttempt]]) -> Results:
        results: Results = Counter()
        for batch in batches:
            table = EmailAttempt.objects.using(batch[0].database)
            # Read again under a lock, since a colleague or a second click may be at work on it.
            with transaction.atomic(table.db):
                if mails := list(store.lock(table.filter(pk__in=[mail.pk for mail in batch]))):
                    results.update(self._delete(mails))
        return results

    def _delete(self, mails: list[EmailAttempt]) -> Iterable[str | None]:
        history = History(mails)
        reasons = {mail: self.reason_to_skip(mail, history) for mail in mails}
        if doomed := [mail for mail in mails if not reasons[mail]]:
            self._model_admin.log_deletions(self.request, doomed)  # type: ignore[arg-type]
            erasure.delete_history(doomed[0].database, [mail.pk for mail in doomed])
        return reasons.values()


@admin.action(description=DeletePage.label, permissions=["delete"])
def delete_selected(model_admin: Any, request: HttpRequest, mails: Any) -> HttpResponse:
    page = DeletePage(site=model_admin.admin_site)
    page.setup(request)
    return page.confirm_selection(mails)
