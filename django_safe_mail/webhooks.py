"""Providers' reports on mail. Include this module in a URLconf for the gateway's endpoint."""

import json
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from .conf import get_conf
from .lifecycle import evidence
from .logs import logger
from .models import EmailAttempt, SearchTerm
from .storage import databases
from .text import one_line
from .transports.factory import make_backend
from .transports.providers import CORRELATION_KEY
from .transports.providers.gateway import read_event
from .transports.types import Evidence, Fate

_ANYMAIL_FATES = {
    "delivered": Fate.DELIVERED,
    "bounced": Fate.BOUNCED,
    "rejected": Fate.BOUNCED,
    "failed": Fate.BOUNCED,
    "complained": Fate.COMPLAINED,
}


@csrf_exempt
@require_POST
def gateway_webhook(request: HttpRequest, transport: str) -> HttpResponse:
    conf = get_conf().transports.get(transport.lower())
    if not conf or not (secret := getattr(make_backend(conf), "webhook_secret", "")):
        raise Http404
    from standardwebhooks import Webhook, WebhookVerificationError

    verifier = Webhook(secret)
    try:
        verifier.verify(request.body, dict(request.headers), json_parse=False)
    except (WebhookVerificationError, ValueError, OverflowError):
        return HttpResponse("The signature does not match.", "text/plain", status=401)
    try:
        reports = [(event["id"], read_event(event)) for event in json.loads(request.body)["events"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        return HttpResponse("The body is not a list of events.", "text/plain", status=400)
    for attempt_id, found in reports:
        if found and (attempt := databases.find(attempt_id)) and attempt.transport == conf.name:
            evidence.record_webhook(attempt, found)
    return HttpResponse(status=204)


gateway_webhook.login_required = False  # type: ignore[attr-defined]

app_name = "django_safe_mail"
urlpatterns = [path("gateway/<str:transport>/", gateway_webhook, name="gateway-webhook")]


def listen_to_anymail() -> None:
    if find_spec("anymail"):
        from anymail.signals import tracking

        tracking.connect(_on_anymail_event)


def _on_anymail_event(sender: Any, event: Any, esp_name: str, **kwargs: Any) -> None:
    metadata = event.metadata if isinstance(event.metadata, dict) else {}
    provider_id = one_line(event.message_id or "", 255)
    ours = metadata.get(CORRELATION_KEY)
    attempt = databases.find(ours) if ours else _by_provider_id(provider_id)
    if attempt is None:
        return
    if not _is_authenticated(sender):
        logger.warning("A %s webhook was ignored, since no secret is set for it.", esp_name)
        return
    found = Evidence(
        event.recipient,
        _ANYMAIL_FATES.get(event.event_type, Fate.ACCEPTED),
        provider_id,
        event.timestamp,
        event.mta_response or event.description or event.reject_reason or "",
    )
    evidence.record_webhook(attempt, found)


def _is_authenticated(view_class: Any) -> bool:
    """Without a secret, some of Anymail's views take an event from anyone."""
    try:
        view = view_class()
    except ImproperlyConfigured:
        return True  # it cannot run without one, which the URLconf must have given it
    return bool(getattr(view, "basic_auth", None)) or not getattr(
        view, "warn_if_no_basic_auth", True
    )


def _by_provider_id(provider_id: str) -> EmailAttempt | None:
    """For the providers that carry no metadata."""
    if not provider_id:
        return None
    for database in databases.all_databases():
        mails = EmailAttempt.objects.using(database).filter(
            terms__text=SearchTerm.spell(provider_id)
        )
        for attempt in mails.order_by("-created_at")[:10]:
            if any(
                r.provider_id.strip("<>") == provider_id.strip("<>") for r in attempt.recipients
            ):
                return attempt
    return None
