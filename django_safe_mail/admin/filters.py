"""The list's filters. Their choices come from settings, since asking the table means reading it."""

from datetime import timedelta
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from ..conf import get_conf
from ..models import EmailAttempt, State
from ..storage import clock
from ..storage.databases import all_databases, home
from ..text import one_line

Mails = QuerySet[EmailAttempt]


class _ByValue(SimpleListFilter):
    parameter_name: str

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        value = one_line(self.value() or "").lower()
        return queryset.filter(**{self.parameter_name: value}) if value else queryset

    def has_output(self) -> bool:
        return len(self.lookup_choices) > 1 or bool(self.value())


class StateFilter(_ByValue):
    title, parameter_name = _("state"), "state"

    def lookups(self, *args: Any) -> Any:
        return State.choices


class PurposeFilter(_ByValue):
    title, parameter_name = _("purpose"), "purpose"

    def lookups(self, *args: Any) -> Any:
        return [(name, name) for name in sorted(get_conf().purposes)]

    def has_output(self) -> bool:
        return bool(self.lookup_choices or self.value())


class TransportFilter(_ByValue):
    title, parameter_name = _("transport"), "transport"

    def lookups(self, *args: Any) -> Any:
        return [(name, name) for name in sorted(get_conf().transports)]


class _ByFlag(SimpleListFilter):
    column: str
    words: Any

    def lookups(self, *args: Any) -> Any:
        return [("yes", self.words)]

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        return queryset.filter(**{self.column: True}) if self.value() else queryset


class FailureFilter(_ByFlag):
    title, parameter_name = _("recipients"), "failed"
    column, words = "has_failures", _("Some recipient failed")


class DoubtFilter(_ByFlag):
    title, parameter_name = _("doubt"), "doubt"
    column, words = "has_doubt", _("Some recipient is in doubt")


class _FromLink(SimpleListFilter):
    """It has nothing to choose from, and shows only while a link has set it."""

    def lookups(self, *args: Any) -> Any:
        return [(self.value(), self.value())] if self.value() else []


class KeyFilter(_FromLink):
    title, parameter_name = _("key"), "key"

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        return under_key(queryset, one_line(self.value()))


class AboutFilter(_FromLink):
    title, parameter_name = _("object"), "about"

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        about_type, _colon, about_id = one_line(self.value()).partition(":")
        return queryset.filter(about_type=about_type, about_id=about_id)


class DateFilter(SimpleListFilter):
    title, parameter_name = _("date"), "created"
    _DAYS_AGO = {"today": (0, 0), "yesterday": (1, 1), "week": (6, 0), "month": (29, 0)}

    def lookups(self, *args: Any) -> Any:
        labels = [_("Today"), _("Yesterday"), _("Past 7 days"), _("Past 30 days")]
        return list(zip(self._DAYS_AGO, labels, strict=True))

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        if not (period := self.value()):
            return queryset
        if period not in self._DAYS_AGO:
            raise IncorrectLookupParameters(period)
        first, last = self._DAYS_AGO[period]
        today = clock.start_of_today()
        return queryset.filter(
            created_at__gte=today - timedelta(first), created_at__lt=today - timedelta(last - 1)
        )


class DatabaseFilter(_ByValue):
    """A list shows one database at a time. `chosen_database` does the choosing."""

    title, parameter_name = _("database"), "database"

    def lookups(self, *args: Any) -> Any:
        return [(alias, alias) for alias in all_databases()]

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        return queryset

    def choices(self, changelist: Any) -> Any:
        _all, *aliases = super().choices(changelist)
        aliases[0]["selected"] |= not self.value()
        return aliases


class OlderFilter(SimpleListFilter):
    """Set by the link under a search that left older mail out. The search reads it."""

    title, parameter_name = _("reach of the search"), "older"

    def lookups(self, *args: Any) -> Any:
        return [("yes", _("Older emails too"))] if self.value() else []

    def queryset(self, request: HttpRequest, queryset: Mails) -> Mails:
        return queryset


ALL = (
    *(KeyFilter, AboutFilter, OlderFilter, StateFilter, FailureFilter, DoubtFilter, DateFilter),
    *(PurposeFilter, TransportFilter, DatabaseFilter),
)


def under_key(mails: Mails, key: str) -> Mails:
    """MySQL's = ignores letter case and accents, but its `startswith` does not."""
    return mails.filter(key=key, key__startswith=key)


def chosen_database(request: HttpRequest) -> str:
    wanted = request.GET.get(DatabaseFilter.parameter_name)
    return wanted if wanted and wanted in all_databases() else home()
