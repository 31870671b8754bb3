"""Mail on the admin pages of the project's own models."""

from operator import attrgetter
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.db.models import Model
from django.forms import Media
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _

from ..models import EmailAttempt
from ..storage.databases import all_databases, home
from .page import VIEW, admin_url
from .privacy import label

if TYPE_CHECKING:
    _Base = admin.ModelAdmin[Any]
else:
    _Base = object

_MOST_SHOWN = 20


class RelatedMailMixin(_Base):
    """Shows the latest mail about an object on that object's own admin page."""

    @property
    def media(self) -> Media:
        return super().media + Media(css={"all": ["django_safe_mail/admin.css"]})

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = super().get_readonly_fields(request, obj)
        return [*fields, "related_mail"] if _shows_mail(request, obj) else fields

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [field for field in super().get_fields(request, obj) if field != "related_mail"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = super().get_fieldsets(request, obj)
        ours = (None, {"fields": ["related_mail"]})
        return [*fieldsets, ours] if _shows_mail(request, obj) else fieldsets

    @admin.display(description=_("Emails"))
    def related_mail(self, obj: Model) -> str:
        latest = EmailAttempt.objects.about(obj).order_by("-created_at")
        mails = [m for alias in all_databases() for m in latest.using(alias)[: _MOST_SHOWN + 1]]
        mails.sort(key=attrgetter("created_at"), reverse=True)
        has_pages = self.admin_site.is_registered(EmailAttempt)
        rows = [
            (mail, label(mail), has_pages and admin_url(self.admin_site, "change", mail.pk))
            for mail in mails[:_MOST_SHOWN]
        ]
        context: dict[str, Any] = {"rows": rows, "is_cut": len(mails) > _MOST_SHOWN}
        if has_pages and mails:
            query = {"about": f"{mails[0].about_type}:{mails[0].about_id}"}
            if mails[0].database != home():
                query["database"] = mails[0].database
            context["all_url"] = f"{admin_url(self.admin_site, 'changelist')}?{urlencode(query)}"
        return render_to_string("admin/django_safe_mail/related.html", context)


def _shows_mail(request: HttpRequest, obj: Model | None) -> bool:
    return obj is not None and request.user.has_perm(VIEW)
