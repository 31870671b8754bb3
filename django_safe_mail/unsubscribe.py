"""The page behind an unsubscribe link."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import path
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from .lifecycle import blocks
from .message.unsubscribe import read_token
from .models import BlockCause, EmailAttempt
from .storage import databases


@csrf_exempt  # a mailbox provider's POST has no cookie, and the link itself is the proof
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def unsubscribe(request: HttpRequest, token: str) -> HttpResponse:
    """Only POST changes anything, since virus scanners follow the links in a mail."""
    signed = read_token(token)
    context: dict[str, object] = {"valid": bool(signed)}
    if signed:
        address, purpose = signed
        if done := request.method == "POST":
            _record(address, purpose)
        context |= {"done": done, "purpose": purpose}
    page = "django_safe_mail/unsubscribe.html"
    response = render(request, page, context, status=200 if signed else 404)
    response["X-Robots-Tag"] = "noindex"
    return response


def _record(address: str, purpose: str) -> None:
    # An old link must not bring back an address that has been erased since.
    is_known = any(
        databases.in_each(lambda db: EmailAttempt.objects.using(db).to(address).exists())
    )
    blocks.add(address, BlockCause.UNSUBSCRIBE, [purpose], show_address=is_known)
    blocks.screen_again(address)


# As `login_not_required` does, whose module needs django.contrib.auth to be installed.
unsubscribe.login_required = False  # type: ignore[attr-defined]

urlpatterns = [path("unsubscribe/<str:token>/", unsubscribe, name="unsubscribe")]
