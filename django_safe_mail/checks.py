"""System checks. Those of the task runners are in `runners.checks`."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error
from django.core.mail.backends import locmem

from .conf import TransportConf, read_conf
from .django_internals import under_test
from .transports.factory import TransportIsOutbox, make_backend, make_transport
from .transports.switched_off import is_switched_off, sends_nothing


def register(tag: str) -> None:
    for check in (
        check_settings,
        check_switched_off,
        check_staging_guard,
        check_anymail,
        check_tenants,
    ):
        checks.register(check, tag)
    checks.register(check_deployment, tag, deploy=True)


def _warning(number: str, message: str, hint: str) -> CheckMessage:
    return checks.Warning(message, hint=hint, id=f"django_safe_mail.{number}")


def _error(number: str, message: str, hint: str) -> CheckMessage:
    return Error(message, hint=hint, id=f"django_safe_mail.{number}")


def check_settings(**kwargs: Any) -> list[CheckMessage]:
    conf, problems = read_conf()
    if problems:
        return [_error(*problem) for problem in problems]
    return [*filter(None, map(_check_transport, conf.transports.values()))]


def _check_transport(conf: TransportConf) -> CheckMessage | None:
    try:
        backend = make_transport(conf).backend
    except TransportIsOutbox:
        message = (
            f"The transport {conf.name!r} is the outbox itself, so its mail would never leave."
        )
        return _error(
            "E003", message, "Name the backend or mailer that really sends, such as SMTP."
        )
    except Exception as error:
        return _error("E004", f"The transport {conf.name!r} cannot be set up.", str(error))
    if getattr(backend, "webhook_secret", "") and not find_spec("standardwebhooks"):
        message = f"The webhook of the transport {conf.name!r} needs the standardwebhooks package."
        return _error("E007", message, "Install the app with its `gateway` extra.")
    return None


def check_switched_off(**kwargs: Any) -> list[CheckMessage]:
    conf, problems = read_conf()
    waiting = [repr(name) for name, each in conf.transports.items() if is_switched_off(each)]
    if problems or not waiting:
        return []
    message = (
        "The project's email backend does not send, and is not the outbox. So queued mail and "
        f"send_later mail waits on {', '.join(waiting)}."
    )
    hint = (
        'To print it instead, set SAFE_MAIL = {"TRANSPORTS": {"default": {"BACKEND": '
        '"django.core.mail.backends.console.EmailBackend"}}}.'
    )
    return [_warning("W011", message, hint)]


def check_staging_guard(**kwargs: Any) -> list[CheckMessage]:
    """`env.list("ALLOW_ONLY", default=[])` would switch the guard on in production."""
    conf, _ = read_conf()
    if conf.allow_only is None or any(conf.allow_only) or conf.redirect_to:
        return []
    message = "ALLOW_ONLY is empty, so nobody gets mail."
    return [_warning("W012", message, "Use None to switch the staging guard off.")]


def check_anymail(**kwargs: Any) -> list[CheckMessage]:
    """Whoever swaps Anymail's backend for the outbox, and no more, sends to localhost:25."""
    names = [*map(str, getattr(settings, "ANYMAIL", None) or ())]
    names += [name for name in dir(settings) if name.startswith("ANYMAIL_")]
    # Anymail's webhooks also serve a transport that uses the provider's SMTP relay.
    if all("WEBHOOK" in name or "INBOUND" in name for name in names):
        return []
    backends = dict(_backends())
    if len(backends) < len(read_conf()[0].transports):
        return []  # another check says why
    for conf, backend in backends.items():
        is_anymail = any(kind.__module__.startswith("anymail.") for kind in type(backend).__mro__)
        # Django's test environment has replaced each mailer's backend.
        if is_anymail or (
            conf.mailer and under_test() and isinstance(backend, locmem.EmailBackend)
        ):
            return []
    hint = (
        'Name its backend, as in SAFE_MAIL = {"TRANSPORTS": {"default": {"BACKEND": '
        '"anymail.backends.postmark.EmailBackend"}}}.'
    )
    return [_warning("W010", "ANYMAIL is set, but no transport sends through Anymail.", hint)]


def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    return [
        _error(
            "E010",
            f"The transport {conf.name!r} uses {type(backend).__module__}, which sends nothing.",
            "Its mail would show as sent. Name a backend that really sends, such as SMTP.",
        )
        for conf, backend in _backends()
        if sends_nothing(type(backend))
    ]


def check_tenants(**kwargs: Any) -> list[CheckMessage]:
    engines = [database.get("ENGINE", "") for database in settings.DATABASES.values()]
    if not apps.is_installed("django_tenants") and "django_tenants" not in " ".join(engines):
        return []
    hint = (
        "Plain mail works if django_safe_mail is in SHARED_APPS and not in TENANT_APPS, where no "
        "worker would find its mail. By silencing this check you accept that all tenants share "
        "one outbox: one tenant's key suppresses another's mail unless you put the schema's name "
        "in it, about() and the admin show other tenants' mail, one block list covers them all, "
        "and send_later builders and still_valid run in the public schema."
    )
    found = [_error("E011", "django-safe-mail does not support django-tenants.", hint)]
    # With an id of its own, so that silencing the first does not hide it.
    if any(app.partition(".")[0] == __package__ for app in _tenant_apps()):
        message = "django_safe_mail is a tenant app, so mail that a tenant queues is never sent."
        found.append(_error("E012", message, "List it in SHARED_APPS only."))
    return found


def _tenant_apps() -> list[str]:
    if not getattr(settings, "HAS_MULTI_TYPE_TENANTS", False):
        return list(getattr(settings, "TENANT_APPS", ()))
    public = getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    kinds = getattr(settings, "TENANT_TYPES", {})
    return [app for name, kind in kinds.items() if name != public for app in kind["APPS"]]


def _backends() -> Iterator[tuple[TransportConf, Any]]:
    """As in production, also in the test environment. `check_settings` reports a broken one."""
    conf, problems = read_conf()
    for transport in () if problems else conf.transports.values():
        with suppress(Exception):
            yield transport, make_backend(transport)
