"""Decisions on one mail or many: a confirmation, and then a report."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from ..actions import decide
from ..exceptions import DecisionRefused
from ..lifecycle import databases, decisions
from ..logs import log_failure
from ..models import EmailAttempt, State
from ..recovery.inquiry import can_ask
from .page import DECIDE, VIEW, Page, admin_url, label

MOST_AT_ONCE = 2000
_MOST_LISTED = 20


class Choice(NamedTuple):
    decision: decisions.Decision
    states: Sequence[State]
    label: Any
    risk: Any

    def objection(self, attempt: EmailAttempt) -> str | None:
        if attempt.state not in self.states:
            return decisions.wrong_state(attempt)
        if self.decision is decisions.ask_provider and not can_ask(attempt.transport):
            return str(_("Its provider offers no way to ask."))
        return self.decision.objection(attempt)


CHOICES = {
    "ask": Choice(
        decisions.ask_provider,
        [State.UNCERTAIN],
        _("Ask the provider now"),
        _(
            "This cannot cause a second copy. Where the provider recognises repeats, it is "
            "offered the email again, and sends it only if it never got it."
        ),
    ),
    "mark-sent": Choice(
        decisions.mark_sent,
        [State.UNCERTAIN],
        _("Mark as sent"),
        _("If it did not go out after all, the recipient will never get it."),
    ),
    "resend": Choice(
        decisions.resend,
        [State.UNCERTAIN, State.DISMISSED],
        _("Resend"),
        _("If the first one did go out, the recipient will get it twice."),
    ),
    "dismiss": Choice(
        decisions.dismiss,
        [State.UNCERTAIN],
        _("Dismiss"),
        _("It is closed without knowing. If it did not go out, the recipient will not get it."),
    ),
    "send-now": Choice(
        decisions.send_now,
        [State.RENDERING, State.QUEUED],
        _("Send now"),
        _("It will go before its time, and cannot be called back."),
    ),
    "cancel": Choice(
        decisions.cancel,
        [State.RENDERING, State.QUEUED],
        _("Cancel sending"),
        _("Whoever does not have it yet will never get it. This cannot be undone."),
    ),
    "send-again": Choice(
        decisions.resend,
        [State.REFUSED, State.EXPIRED, State.SENT],
        _("Send again"),
        _(
            "It goes only to those who certainly did not get it. What it says may be out of "
            "date, and it will fail again unless the cause has been mended."
        ),
    ),
}


class DecisionPage(Page):
    permissions = (VIEW, DECIDE)

    def get(self, request: HttpRequest, name: str) -> HttpResponse:
        return self.confirm(name, databases.find_all(request.GET.getlist("mails")[:1]))

    def confirm(self, name: str, mails: list[EmailAttempt]) -> HttpResponse:
        choice = self._choice(name, mails)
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
            back=self._back(mails),
        )

    def post(self, request: HttpRequest, name: str) -> HttpResponse:
        ids = request.POST.get("mails", "").split()[:MOST_AT_ONCE]
        mails = databases.find_all(ids)
        choice = self._choice(name, mails)
        results = Counter(self._decide(choice, mail) for mail in mails)
        results[str(_("It no longer exists."))] += len(set(ids)) - len(mails)
        if done := results.pop(None, 0):
            text = ngettext(
                "%(choice)s: done for %(count)d email.",
                "%(choice)s: done for %(count)d emails.",
                done,
            )
            messages.success(request, text % {"choice": choice.label, "count": done})
        for reason, count in (+results).items():
            text = ngettext(
                "%(count)d email was skipped. %(reason)s",
                "%(count)d emails were skipped. For each: %(reason)s",
                count,
            )
            messages.warning(request, text % {"count": count, "reason": reason})
        return redirect(self._back(mails))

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
            return str(_("An error occurred, which the log describes."))
        return None

    def _choice(self, name: str, mails: list[EmailAttempt]) -> Choice:
        if name not in CHOICES or not mails:
            raise Http404
        return CHOICES[name]

    def _back(self, mails: list[EmailAttempt]) -> str:
        if len(mails) == 1:
            return admin_url(self.site, "change", mails[0].pk)
        return admin_url(self.site, "changelist")


def bulk_action(name: str) -> Callable[..., HttpResponse]:
    @admin.action(description=CHOICES[name].label, permissions=["decide"])
    def action(model_admin: Any, request: HttpRequest, mails: Any) -> HttpResponse:
        page = DecisionPage(site=model_admin.admin_site)
        page.setup(request)
        return page.confirm(name, list(mails[: MOST_AT_ONCE + 1]))

    action.__name__ = name
    return action
