"""The events that Anymail's own webhook views receive."""

import inspect
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from ..conf import get_conf
from ..lifecycle import evidence
from ..logs import logger
from ..models import EmailAttempt, SearchTerm
from ..storage import databases
from ..text import one_line
from ..transports.factory import make_live_transport
from ..transports.providers import Provider, provider_for_esp
from ..transports.types import Evidence

_SIGNING_KEYS = ("webhook_signing_key", "signing_secret", "webhook_key", "api_key_bytes")


def listen_to_anymail() -> None:
    if find_spec("anymail"):
        from anymail.signals import tracking

        tracking.connect(_on_event)


def _on_event(sender: Any, event: Any, esp_name: str, **kwargs: Any) -> None:
    provider = (provider_for_esp(esp_name) or Provider)({})
    if (fate := provider.fate_of(event)) is None:
        return
    provider_id = one_line(event.message_id or "", 255)
    if (attempt := _find(provider, event, provider_id)) is None:
        return
    if not _is_authenticated(sender):
        logger.warning("A %s webhook was ignored, since no secret is set for it.", esp_name)
        return
    reply = event.mta_response or event.description or event.reject_reason or ""
    found = Evidence(
        event.recipient, fate, provider_id, event.timestamp, reply, provider.is_hard_bounce(event)
    )
    transports = _transports_of(provider, attempt)
    if not transports or evidence.may_come_from(transports, found, attempt):
        evidence.record_webhook(attempt, found)


def _transports_of(provider: Provider, attempt: EmailAttempt) -> list[str]:
    """Those of a mail with a fallback that are known to be this provider's."""
    routes = get_conf().routes(attempt.transport)
    if len(routes) < 2:
        return []
    return [
        conf.name for conf in routes if make_live_transport(conf).provider.name == provider.name
    ]


def _is_authenticated(view_class: Any) -> bool:
    """With no secret, or an empty one, Anymail's views take an event from anyone."""
    try:
        view = _view_at_work(view_class) or view_class()
    except ImproperlyConfigured:
        return True  # no view sent the signal, and none could run without a secret
    logins = getattr(view, "basic_auth", None)
    if logins and all(str(login).strip(": ") for login in logins):
        return True
    keys = [key for name in _SIGNING_KEYS if (key := getattr(view, name, None)) is not None]
    checks_signatures = not getattr(view, "warn_if_no_basic_auth", True)
    return checks_signatures and all(key.strip() for key in keys)


def _view_at_work(view_class: Any) -> Any:
    """The signal names only the class, but a secret given to `as_view()` is on the instance."""
    frame = inspect.currentframe()
    while frame:
        if (
            frame.f_code.co_name == "post"
            and type(view := frame.f_locals.get("self")) is view_class
        ):
            return view
        frame = frame.f_back
    return None


def _find(provider: Provider, event: Any, provider_id: str) -> EmailAttempt | None:
    if ids := provider.ids_in(event):
        if found := databases.find_all(ids):
            return found[0]
        if event.metadata:
            return None  # it is ours, and has been pruned or is another site's
    return _by_provider_id(provider_id) if provider_id else None


def _by_provider_id(provider_id: str) -> EmailAttempt | None:
    """For mail that carries no id of ours."""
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
