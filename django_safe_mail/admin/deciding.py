"""Decisions on one mail or many."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from django.contrib import admin
from django.core.exceptions import BadRequest
from django.db.models import Q
from django.http import Http404, HttpRequest, HttpResponse

from ..actions import wake_for
from ..conf import get_conf
from ..lifecycle import decisions
from ..lifecycle.history import History
from ..models import EmailAttempt
from ..text import one_line
from .choices import CHOICES, moving_to
from .confirming import ConfirmPage, Results
from .page import DECIDE, VIEW, admin_url
from .routes import Routes

_DONE_BY_FIRST_CLICK = "done"


class DecisionPage(ConfirmPage):
    permissions = (VIEW, DECIDE)

    def setup(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().setup(request, *args, **kwargs)
        if (name := kwargs["name"]) not in CHOICES:
            raise Http404
        self._choice, self._is_move, self._routes = CHOICES[name], name == "move", Routes()
        self.label, self.risk = self._choice.label, self._choice.risk
        self.likely = self._choice.likely & Q(state__in=self._choice.decision.states)
        self.url = admin_url(self.site, "decide", name)

    def objection(self, mail: EmailAttempt, history: History) -> str | None:
        return self._choice.objection(mail, history, self._routes)

    def warnings(self, mail: EmailAttempt, history: History) -> Iterable[Any]:
        return self._choice.warnings(mail, history, self._routes)

    def addresses(self, mail: EmailAttempt, history: History) -> Sequence[str]:
        if self._choice.decision is decisions.resend:
            return history.unreached(mail)
        return mail.addresses()

    def form_context(self, mails: list[EmailAttempt]) -> dict[str, Any]:
        in_use = {mail.transport for mail in mails}
        targets = get_conf().transports.keys() - (in_use if len(in_use) == 1 else set())
        return {"takes_note": True, "targets": sorted(targets) if self._is_move else []}

    def carry_out(self, batches: Iterable[list[EmailAttempt]]) -> Results:
        form = self.request.POST
        confirmation = one_line(form.get("confirmation", ""), 32)
        if self._is_move:
            if (target := form.get("transport", "")) not in get_conf().transports:
                raise BadRequest("That is not a transport.")
            self._choice = moving_to(target, self._routes)

        def objection(mail: EmailAttempt, history: History) -> str | None:
            earlier = (event.detail.get("confirmation") for event in history.decisions(mail))
            if confirmation in earlier:
                return _DONE_BY_FIRST_CLICK
            return self.reason_to_skip(mail, history)

        results: Results = Counter()
        for mails in batches:
            made, refusals = self._choice.decision.apply(
                mails,
                by=self.request.user.get_username(),
                note=form.get("note", ""),
                confirmation=confirmation,
                objection=objection,
            )
            wake_for(made)
            results.update(refusals.values())
            results[None] += len(made) + results.pop(_DONE_BY_FIRST_CLICK, 0)
        return results


def bulk_action(name: str) -> Callable[..., HttpResponse]:
    @admin.action(description=CHOICES[name].label, permissions=["decide"])
    def action(model_admin: Any, request: HttpRequest, mails: Any) -> HttpResponse:
        page = DecisionPage(site=model_admin.admin_site)
        page.setup(request, name=name)
        return page.confirm_selection(mails)

    action.__name__ = name
    return action
