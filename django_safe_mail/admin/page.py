"""What all our admin pages share: their permission check, their links and their frame."""

from typing import TYPE_CHECKING, Any

import django
from django.apps import apps
from django.contrib.admin import AdminSite, ModelAdmin
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _
from django.views import View

from ..models import EmailAttempt
from ..storage import databases
from ..transports.staging import current_guard

VIEW, DECIDE, READ, DELETE = (
    f"django_safe_mail.{verb}_emailattempt" for verb in ("view", "decide", "read", "delete")
)
PAUSE = "django_safe_mail.pause_transport"

HAS_UNFOLD = apps.is_installed("unfold")
"""django-unfold replaces the admin's templates, and needs its own ModelAdmin to go with them."""

if TYPE_CHECKING:
    BaseAdmin = ModelAdmin[Any]
else:
    BaseAdmin = import_string("unfold.admin.ModelAdmin") if HAS_UNFOLD else ModelAdmin


def admin_url(site: AdminSite, view: str, *arguments: object) -> str:
    return reverse(f"{site.name}:django_safe_mail_emailattempt_{view}", args=arguments)


def find_or_404(attempt_id: object) -> EmailAttempt:
    if (attempt := databases.find(attempt_id)) is None:
        raise Http404(_("There is no such email. It may have been deleted."))
    return attempt


def shared_context() -> dict[str, Any]:
    return {"has_unfold": HAS_UNFOLD, "guard": current_guard()}


class Page(View):
    site: AdminSite = None  # type: ignore[assignment]
    permissions: tuple[str, ...] = (VIEW,)

    def setup(self, request: HttpRequest, *args: Any, **kwargs: Any) -> None:
        super().setup(request, *args, **kwargs)
        request.current_app = self.site.name

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if not request.user.has_perms(self.permissions):
            raise PermissionDenied
        return super().dispatch(request, *args, **kwargs)

    def render(self, template: str, title: object, **context: Any) -> TemplateResponse:
        frame = {
            **self.site.each_context(self.request),
            "title": title,
            **shared_context(),
            "opts": EmailAttempt._meta,
            "breadcrumbs_are_a_list": django.VERSION >= (6, 1),
        }
        path = f"admin/django_safe_mail/{template}.html"
        return TemplateResponse(self.request, path, frame | context)
