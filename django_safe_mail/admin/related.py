from operator import attrgetter
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.utils import flatten_fieldsets
from django.db.models import Model
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _

from ..lifecycle.databases import all_databases
from ..models import EmailAttempt
from .page import VIEW, admin_url, label

if TYPE_CHECKING:
    _Base = admin.ModelAdmin[Any]
else:
    _Base = object

_MOST_SHOWN = 20


class RelatedMailMixin(_Base):
    """Shows the latest mail about an object on that object's own admin page."""

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = super().get_readonly_fields(request, obj)
        return [*fields, "related_mail"] if _shows_mail(request, obj) else fields

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = super().get_fieldsets(request, obj)
        if _shows_mail(request, obj) and "related_mail" not in flatten_fieldsets(fieldsets):
            return [*fieldsets, (None, {"fields": ["related_mail"]})]
        return fieldsets

    @admin.display(description=_("Emails"))
    def related_mail(self, obj: Model) -> str:
        latest = EmailAttempt.objects.about(obj).order_by("-created_at")
        mails = [mail for alias in all_databases() for mail in latest.using(alias)[:_MOST_SHOWN]]
        mails.sort(key=attrgetter("created_at"), reverse=True)
        rows = [(m, label(m), admin_url(self.admin_site, "change", m.pk)) for m in mails]
        return render_to_string("admin/django_safe_mail/related.html", {"rows": rows[:_MOST_SHOWN]})


def _shows_mail(request: HttpRequest, obj: Model | None) -> bool:
    return obj is not None and request.user.has_perm(VIEW)
