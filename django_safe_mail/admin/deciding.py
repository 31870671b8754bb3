"""Decisions on one mail or many: a confirmation, and then a report."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..actions import decide
from ..exceptions import DecisionRefused
from ..logs import log_failure
from ..models import EmailAttempt
from ..storage import databases
from .choices import CHOICES, Choice
from .page import DECIDE, VIEW, Page, admin_url, find_or_404
from .privacy import label

MOST_AT_ONCE = 1000  # more resends could outlast a web server's timeout
_MOST_LISTED = 20


class DecisionPage(Page):
    permissions = (VIEW, DECIDE)

    def get(self, request: HttpRequest, name: str) -> HttpResponse:
        return self.confirm(name, [find_or_404(request.GET.get("mails"))])

    def confirm(
        self, name: str, mails: list[EmailAttempt], list_query: str | None = None
    ) -> HttpResponse:
        """`list_query` is the query string of the list on which they were selected."""
        choice = _choice(name)
        chosen = mails[:MOST_AT_ONCE]
        rows = [(mail, label(mail), choice.objection(mail)) for mail in chosen[:_MOST_LISTED]]
        return self.render(
            "confirm",
            choice.label,
            name=name,
            choice=choice,
            rows=rows,
            unlisted=len(chosen) - len(rows),
            most=MOST_AT_ONCE if len(mails) > MOST_AT_ONCE else None,
            ids=" ".join(mail.pk.hex for mail in chosen),
            list_query=list_query,
            back=self._back(mails, list_query),
        )

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        choice = _choice(name)
        ids = set(request.POST.get("mails", "").split()[:MOST_AT_ONCE])
        # Oldest first, so that resends go out in the order of their originals.
        mails = sorted(databases.find_all(ids), key=lambda mail: mail.created_at)
        results = Counter(self._decide(choice, mail) for mail in mails)
        results[_("It no longer exists.")] += len(ids) - len(mails)
        self._report(choice, +results)
        return redirect(self._back(mails, request.POST.get("list_query")))

    def _decide(self, choice: Choice, mail: EmailAttempt) -> str | None:
        """Returns why it was skipped, if it was."""
        if objection := choice.objection(mail):
            return objection
        by, note = self.request.user.get_username(), self.request.POST.get("note", "")
        try:
            decide(choice.decision, mail, by=by, note=note)
        except DecisionRefused as refusal:
            return str(refusal)
        except Exception as error:  # such as from `still_valid`; the others must still be reported
            log_failure(f"A decision on {mail.pk}", error)
            return _("An error occurred, which the log describes.")
        return None

    def _report(self, choice: Choice, results: Counter[str | None]) -> None:
        if done := results.pop(None, 0):
            text = ngettext(
                "%(choice)s: done for %(count)d email.",
                "%(choice)s: done for %(count)d emails.",
                done,
            )
            messages.success(self.request, text % {"choice": choice.label, "count": done})
        for reason, count in results.items():
            text = ngettext(
                "%(count)d email was skipped. %(reason)s",
                "%(count)d emails were skipped. For each: %(reason)s",
                count,
            )
            messages.warning(self.request, text % {"count": count, "reason": reason})

    def _back(self, mails: list[EmailAttempt], list_query: str | None) -> str:
        if list_query is None and len(mails) == 1:
            return admin_url(self.site, "change", mails[0].pk)
        query = QueryDict(list_query, mutable=True)
        query.pop("p", None)  # the decisions may have emptied that page
        return f"{admin_url(self.site, 'changelist')}?{query.urlencode()}".removesuffix("?")


def _choice(name: str) -> Choice:
    if name not in CHOICES:
        raise Http404
    return CHOICES[name]


def bulk_action(name: str) -> Callable[..., HttpResponse]:
    @admin.action(description=CHOICES[name].label, permissions=["decide"])
    def action(model_admin: Any, request: HttpRequest, mails: Any) -> HttpResponse:
        page = DecisionPage(site=model_admin.admin_site)
        page.setup(request)
        return page.confirm(name, list(mails[: MOST_AT_ONCE + 1]), request.GET.urlencode())

    action.__name__ = name
    return action
