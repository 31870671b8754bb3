"""The list of mail, and the URLs of the other pages."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.exceptions import BadRequest, ValidationError
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _

from ..lifecycle import erasure
from ..models import EmailAttempt, State
from ..recovery.status import get_health
from ..storage import databases
from ..templatetags.safe_mail import addressees, badge, moment
from . import content, filters
from .choices import CHOICES
from .deciding import DecisionPage, bulk_action
from .detail import MailPage
from .overview import OverviewPage, PausePage
from .page import DECIDE, admin_url
from .privacy import label
from .search import search

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[EmailAttempt]
    _Paginator = Paginator[EmailAttempt]
else:
    _ModelAdmin = admin.ModelAdmin
    _Paginator = Paginator

Mails = QuerySet[EmailAttempt]

MOST_COUNTED = 10_000
"""Counting further would make the list slower with every mail ever sent."""


def _count(mails: Any) -> int:
    return int(mails.values("state")[:MOST_COUNTED].count())


class _CappedPaginator(_Paginator):
    @cached_property
    def count(self) -> int:
        return _count(self.object_list)


class EmailAttemptAdmin(_ModelAdmin):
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
    actions = [bulk_action(name) for name in CHOICES]

    class Media:
        css = {"all": ["django_safe_mail/admin.css"]}

    @admin.display(description=_("subject"))
    def mail(self, attempt: EmailAttempt) -> str:
        return label(attempt)

    @admin.display(description=_("to"))
    def to(self, attempt: EmailAttempt) -> str:
        return addressees(attempt)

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
            "<uuid:attempt_id>/change/": ("change", MailPage),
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
        kept = ("_changelist", "_delete")
        return ours + [url for url in super().get_urls() if str(url.name).endswith(kept)]

    def get_queryset(self, request: HttpRequest) -> Mails:
        return super().get_queryset(request).using(filters.chosen_database(request))

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        return databases.find(object_id)

    def get_ordering(self, request: HttpRequest) -> tuple[str, str]:
        oldest_first = request.GET.get("state") == State.UNCERTAIN
        return ("created_at", "pk") if oldest_first else ("-created_at", "-pk")

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        """Only our filters. Any other could probe a hidden subject or read the whole table."""
        return any(lookup == list_filter.parameter_name for list_filter in filters.ALL)

    def get_search_results(
        self, request: HttpRequest, queryset: Mails, search_term: str
    ) -> tuple[Mails, bool]:
        return search(queryset, search_term) if search_term.strip() else queryset, False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response = super().changelist_view(request, extra_context)
        if "cl" in (context := getattr(response, "context_data", {})):
            database = filters.chosen_database(request)
            mails = EmailAttempt.objects.using(database).order_by("created_at")
            states = [State.UNCERTAIN, *(state for state in State if state != State.UNCERTAIN)]
            context.update(
                title=_("Emails"),
                other_database=database if database != databases.home() else None,
                counts=[(state, _count(mails.filter(state=state))) for state in states],
                most_counted=MOST_COUNTED,
                health=get_health(),
            )
        return response

    def response_action(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().response_action(*args, **kwargs)
        except ValidationError as error:
            raise BadRequest("What was selected is not an id.") from error

    def delete_model(self, request: HttpRequest, obj: EmailAttempt) -> None:
        erasure.delete_history(obj.database, [obj.pk])

    def response_delete(self, request: HttpRequest, *args: Any) -> HttpResponse:
        super().response_delete(request, *args)
        # Django sends those who cannot edit to the admin's front page.
        return redirect(admin_url(self.admin_site, "changelist"))

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django's own would load the content and history of each."""
        mails = list(objs)
        allowed = all(self.has_delete_permission(request, attempt) for attempt in mails)
        lacking = set() if allowed else {_("email that is not settled yet")}
        return [label(attempt) for attempt in mails], {_("emails"): len(mails)}, lacking, []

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
