"""The steps of any action on mail: a confirmation that says what will happen, then a report.

The form carries a token for each mail: its id, and a digest of what the reviewer saw of it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from ..actions import in_batches
from ..lifecycle.history import History
from ..models import EmailAttempt, EventKind
from ..storage import databases
from ..templatetags.safe_mail import state_words
from .page import Page, admin_url
from .privacy import label

MOST_AT_ONCE = 10_000
_MOST_LISTED = 100
_MOST_IN_URL = 40
_TO_BE_SKIPPED = "skip"

Results = Counter[str | None]
"""How many mails were skipped for each reason, and under None how many were not."""


def token(mail: EmailAttempt, view: str) -> str:
    return f"{mail.pk.hex}.{view}"


class _Row(NamedTuple):
    mail: EmailAttempt
    label: str
    addresses: Sequence[str]
    reason_to_skip: str | None


@dataclass
class _Survey:
    tokens: list[str] = field(default_factory=list)
    listed: list[_Row] = field(default_factory=list)
    listed_skips: list[_Row] = field(default_factory=list)
    states: Counter[str] = field(default_factory=Counter)
    """Of the mail that will not be skipped."""
    warnings: Counter[str] = field(default_factory=Counter)
    skips: Counter[str] = field(default_factory=Counter)


class ConfirmPage(Page):
    label: Any
    risk: Any
    url: str
    """Where the form is posted to."""
    likely = Q()
    """Narrows a selection that is too big to the mail that this may apply to."""
    seen: dict[UUID, str]

    def objection(self, mail: EmailAttempt, history: History) -> str | None:
        raise NotImplementedError

    def warnings(self, mail: EmailAttempt, history: History) -> Iterable[Any]:
        return ()

    def addresses(self, mail: EmailAttempt, history: History) -> Sequence[str]:
        return mail.addresses()

    def digest(self, mail: EmailAttempt, history: History) -> str:
        return history.view(mail)

    def form_context(self, mails: list[EmailAttempt]) -> dict[str, Any]:
        return {}

    def carry_out(self, batches: Iterable[list[EmailAttempt]]) -> Results:
        raise NotImplementedError

    def get(self, request: HttpRequest, **url_arguments: Any) -> HttpResponse:
        """From a mail's page, or after signing in again on the way from a confirmation."""
        self.seen, list_query = _read_tokens(self._given(request.GET)), request.GET.get("list")
        if batches := list(self._batches()):
            return self._confirm(batches, len(self.seen), list_query)
        messages.warning(request, _("Nothing was done. Please select the emails again."))
        return redirect(self._back(list_query or ""))

    def confirm_selection(self, mails: QuerySet[EmailAttempt]) -> HttpResponse:
        self.seen, form = {}, self.request.POST
        mails = mails.order_by("created_at")  # so that resends go in the order of their originals
        ids = list(mails.values_list("pk", flat=True)[: MOST_AT_ONCE + 1])
        if is_cut := len(ids) > MOST_AT_ONCE:
            # Otherwise, repeating it for the rest would begin with the same mail again.
            ids = list(mails.filter(self.likely).values_list("pk", flat=True)[: 5 * MOST_AT_ONCE])
        ticked = 0 if form.get("select_across") == "1" else len(form.getlist("_selected_action"))
        batches = in_batches(mails.db, ids)
        return self._confirm(batches, ticked, self.request.GET.urlencode(), is_cut=is_cut)

    def post(self, request: HttpRequest, **url_arguments: Any) -> HttpResponse:
        given = self._given(request.POST)
        self.seen = _read_tokens(given)
        if "" in self.seen.values():  # as from a page that an older release showed
            messages.warning(request, _("Nothing has been done yet. Please confirm it again."))
            return self._confirm(self._batches(), len(self.seen), request.POST.get("list"))
        results = self.carry_out(self._batches())
        results[self.missing()] += len(set(given.split())) - results.total()
        self._report(+results)
        return redirect(self._back(request.POST.get("list")))

    def missing(self) -> str | None:
        """The result for mail that has been deleted."""
        return _("It no longer exists.")

    def reason_to_skip(self, mail: EmailAttempt, history: History) -> str | None:
        seen = self.seen.get(mail.pk)
        if seen == _TO_BE_SKIPPED:
            return self.objection(mail, history) or _("It was not part of what you confirmed.")
        if seen and seen != self.digest(mail, history):
            return _what_changed(mail, history)
        return self.objection(mail, history)

    def _given(self, form: QueryDict) -> str:
        return str(form.get("mails") or self.kwargs.get("attempt_id", ""))

    def _batches(self) -> Iterator[list[EmailAttempt]]:
        for database in databases.all_databases():
            for batch in in_batches(database, list(self.seen)):
                yield sorted(batch, key=lambda mail: mail.created_at)

    def _confirm(
        self,
        batches: Iterable[Sequence[EmailAttempt]],
        ticked: int,
        list_query: str | None,
        is_cut: bool = False,
    ) -> HttpResponse:
        survey = self._survey(batches)
        if (gone := ticked - survey.states.total() - survey.skips.total()) > 0:
            survey.skips[_("It has changed or been deleted, and is no longer in this list.")] = gone
        # If the session has expired by the time of the click, signing in leads back to this URL.
        way_back = {} if list_query is None else {"list": list_query}
        if len(survey.tokens) <= _MOST_IN_URL:
            way_back["mails"] = " ".join(survey.tokens)
        total = survey.states.total() + survey.skips.total()
        rows = [*survey.listed, *survey.listed_skips][:_MOST_LISTED]
        return self.render(
            "confirm",
            self.label,
            **self.form_context([row.mail for row in survey.listed]),
            risk=self.risk,
            action=f"{self.url}?{urlencode(way_back)}",
            tokens=" ".join(survey.tokens),
            confirmation=uuid4().hex,
            rows=rows,
            total=total,
            unlisted=total - len(rows),
            included=survey.states.total(),
            skipped=survey.skips.total(),
            states=survey.states.most_common(),
            warnings=survey.warnings.most_common(),
            skips=survey.skips.most_common(),
            most=MOST_AT_ONCE if is_cut else None,
            list_query=list_query,
            back=self._back(list_query),
        )

    def _survey(self, batches: Iterable[Sequence[EmailAttempt]]) -> _Survey:
        survey = _Survey()
        for batch in batches:
            history = History(batch)
            for mail in batch:
                if reason := self.reason_to_skip(mail, history):
                    survey.skips[reason] += 1
                    if len(survey.tokens) < MOST_AT_ONCE:
                        survey.tokens.append(token(mail, _TO_BE_SKIPPED))
                else:
                    survey.states[state_words(mail)] += 1
                    survey.warnings.update(map(str, self.warnings(mail, history)))
                    survey.tokens.append(token(mail, self.digest(mail, history)))
                if len(rows := survey.listed_skips if reason else survey.listed) < _MOST_LISTED:
                    addresses = mail.addresses() if reason else self.addresses(mail, history)
                    rows.append(_Row(mail, label(mail), addresses, reason))
                if survey.states.total() == MOST_AT_ONCE:
                    return survey
        return survey

    def _report(self, results: Results) -> None:
        lines = []
        if done := results.pop(None, 0):
            text = ngettext(
                "%(choice)s: done for %(count)d email.",
                "%(choice)s: done for %(count)d emails.",
                done,
            )
            lines.append((messages.SUCCESS, text % {"choice": self.label, "count": done}))
        for reason, count in results.items():
            text = ngettext(
                "%(count)d email was skipped. %(reason)s",
                "%(count)d emails were skipped. For each: %(reason)s",
                count,
            )
            lines.append((messages.WARNING, text % {"count": count, "reason": reason}))
        # After a double click, the first click's report may be waiting to be shown.
        storage: Any = messages.get_messages(self.request)
        waiting = set(map(str, storage))
        storage.used = False
        for level, line in lines:
            if line not in waiting:
                messages.add_message(self.request, level, line)

    def _back(self, list_query: str | None) -> str:
        if list_query is None and len(self.seen) == 1 and databases.find(*self.seen):
            return admin_url(self.site, "change", *self.seen)
        query = QueryDict(list_query, mutable=True)
        query.pop("p", None)  # that page may be empty now
        return f"{admin_url(self.site, 'changelist')}?{query.urlencode()}".removesuffix("?")


def _read_tokens(text: str) -> dict[UUID, str]:
    seen = {}
    for given in text.split():
        attempt_id, _dot, view = given.partition(".")
        with suppress(ValueError):
            seen[UUID(attempt_id)] = view
    return seen


def _what_changed(mail: EmailAttempt, history: History) -> str:
    text = _("It has changed since you saw it, and is now “%(state)s”.")
    sentences = [text % {"state": state_words(mail)}]
    for event in history.decisions(mail)[-1:]:
        what = EventKind(event.kind).label
        text = _("Last decision: %(what)s by %(actor)s.")
        sentences.append(text % {"what": what, "actor": event.actor or _("the application")})
    return " ".join(sentences)
