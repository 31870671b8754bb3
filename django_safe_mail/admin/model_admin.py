"""The list of mail, and the URLs of the other pages."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.exceptions import BadRequest, ValidationError
from django.core.paginator import Paginator
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from ..models import EmailAttempt, State
from ..recovery.health import get_health
from ..storage import databases
from ..templatetags.safe_mail import addressees, badge, moment
from ..text import one_line
from . import content, filters
from .choices import CHOICES
from .deciding import DecisionPage, bulk_action
from .deleting import DeletePage, delete_selected
from .detail import MailPage
from .overview import OverviewPage, PausePage, trouble
from .page import DECIDE, BaseAdmin, shared_context
from .privacy import label
from .search import search

if TYPE_CHECKING:
    _Paginator = Paginator[EmailAttempt]
else:
    _Paginator = Paginator

Mails = QuerySet[EmailAttempt]

MOST_COUNTED = 10_000
"""Counting further would make the list slower with every mail ever sent."""


def _count(mails: Any) -> int:
    return int(mails.values("state")[:MOST_COUNTED].count())


def _counts_by_state(request: HttpRequest) -> dict[str, Any]:
    """Of all mail, or of the mail under the key that the list is filtered by or searched for."""
    database = filters.chosen_database(request)
    mails = EmailAttempt.objects.using(database)
    states = [State.UNCERTAIN, *(state for state in State if state != State.UNCERTAIN)]
    query = {} if database == databases.home() else {"database": database}
    key = one_line(request.GET.get("key") or request.GET.get("q", ""))
    under_key = filters.under_key(mails, key).values_list("state")
    if key and (counts := dict(under_key.annotate(n=Count("*")))):
        query["key"] = key
    else:
        counts = {s: _count(mails.filter(state=s).order_by("created_at")) for s in states}
    return {
        "counted_key": query.get("key"),
        "counted": sum(counts.values()),
        "counts": [(s, counts.get(s, 0), urlencode({"state": s.value, **query})) for s in states],
    }


class _CappedPaginator(_Paginator):
    @cached_property
    def count(self) -> int:
        return _count(self.object_list)


class EmailAttemptAdmin(BaseAdmin):
    change_list_template = "admin/django_safe_mail/list.html"
    list_display = ("mail", "to", "status", "purpose", "created")
    list_filter = filters.ALL
    sortable_by = ("created",)
    search_fields = ("subject",)
    search_help_text = _("An address, a subject, a key, our id, a Message-ID or a provider’s id.")
    paginator = _CappedPaginator
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    actions = [*map(bulk_action, CHOICES), delete_selected]

    class Media:
        css = {"all": ["django_safe_mail/admin.css"]}

    @admin.display(description=_("subject"))
    def mail(self, attempt: EmailAttempt) -> str:
        return label(attempt)

    @admin.display(description=_("to"))
    def to(self, attempt: EmailAttempt) -> str:
        return addressees(attempt.addresses())

    @admin.display(description=_("state"))
    def status(self, attempt: EmailAttempt) -> str:
        return badge(attempt)

    @admin.display(description=_("created"), ordering="created_at")
    def created(self, attempt: EmailAttempt) -> str:
        return moment(attempt.created_at)

    def get_urls(self) -> list[URLPattern]:
        pages = {
            "overview/": ("overview", OverviewPage),
            "pause/": ("pause", PausePage),
            "decide/<slug:name>/": ("decide", DecisionPage),
            "delete/": ("delete_selected", DeletePage),
            "<uuid:attempt_id>/change/": ("change", MailPage),
            "<uuid:attempt_id>/delete/": ("delete", DeletePage),
            "<uuid:attempt_id>/content/": ("content", content.ContentPage),
            "<uuid:attempt_id>/content/message.eml": ("eml", content.MessageFile),
            "<uuid:attempt_id>/content/<int:number>/": ("attachment", content.AttachmentFile),
        }
        site = self.admin_site
        ours = [
            path(
                route,
                site.admin_view(page.as_view(site=site)),
                name=f"django_safe_mail_emailattempt_{name}",
            )
            for route, (name, page) in pages.items()
        ]
        # Django's change form would show every column, under any other spelling of an id.
        return ours + [url for url in super().get_urls() if str(url.name).endswith("_changelist")]

    def get_queryset(self, request: HttpRequest) -> Mails:
        return super().get_queryset(request).using(filters.chosen_database(request))

    def get_ordering(self, request: HttpRequest) -> tuple[str, str]:
        oldest_first = request.GET.get("state") == State.UNCERTAIN
        return ("created_at", "pk") if oldest_first else ("-created_at", "-pk")

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        """Only our filters. Any other could probe a hidden subject or read the whole table."""
        return any(lookup == list_filter.parameter_name for list_filter in filters.ALL)

    def get_search_results(
        self, request: HttpRequest, queryset: Mails, search_term: str
    ) -> tuple[Mails, bool]:
        if not search_term.strip():
            return queryset, False
        in_all = bool(request.GET.get(filters.OlderFilter.parameter_name))
        mails, request.searched_since = search(queryset, search_term, in_all=in_all)  # type: ignore[attr-defined]
        return mails, False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response = super().changelist_view(request, extra_context)
        if "cl" in (context := getattr(response, "context_data", {})):
            context.update(
                **_counts_by_state(request),
                **trouble(get_health()),
                **shared_context(),
                title=_("Emails"),
                most_counted=MOST_COUNTED,
            )
        return response

    def response_action(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().response_action(*args, **kwargs)
        except ValidationError as error:
            raise BadRequest("What was selected is not an id.") from error

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: EmailAttempt | None = None) -> bool:
        return (
            (obj is None or obj.settled_at is not None)
            and self.has_view_permission(request)
            and super().has_delete_permission(request)
        )

    def has_decide_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm(DECIDE)
