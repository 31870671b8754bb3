"""Chooses the transport from the class of the backend that the project already has."""

import sys
from typing import Any

import django
from django.conf import settings
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends import locmem, smtp
from django.utils.module_loading import import_string

from ..conf import TransportConf
from .base import Transport
from .cautious import CautiousTransport
from .gateway import GatewayBackend, GatewayTransport
from .providers import Provider, provider_class, provider_for_esp
from .smtp import SmtpTransport

_SMTP = "django.core.mail.backends.smtp.EmailBackend"


class TransportIsOutbox(ImproperlyConfigured):
    pass


def make_transport(conf: TransportConf) -> Transport:
    if _under_test() and not conf.live_in_tests:
        return CautiousTransport(conf, locmem.EmailBackend(), Provider({}))
    return make_live_transport(conf)


def make_live_transport(conf: TransportConf) -> Transport:
    backend = make_backend(conf)
    named = provider_class(conf.provider) if conf.provider else None
    kind: type[Transport] = CautiousTransport
    options = dict(vars(backend))
    if isinstance(backend, GatewayBackend):
        kind, named = GatewayTransport, named or provider_class("gateway")
        options["headers"] = backend.headers()
    elif _is_anymail(backend):
        kind, named = _anymail_transport(backend), named or provider_for_esp(backend.esp_name)
    elif _is_plain_smtp(backend):
        kind, options = SmtpTransport, (named or Provider).relay_options(backend)
    given = {name.lower(): value for name, value in conf.provider_options.items()}
    return kind(conf, backend, (named or Provider)(options | given))


def make_backend(conf: TransportConf) -> Any:
    mailers = getattr(settings, "MAILERS", None) if django.VERSION >= (6, 1) else None
    if conf.mailer and (conf.backend or conf.options):
        raise ImproperlyConfigured("Give either MAILER, or BACKEND and OPTIONS.")
    if conf.mailer and mailers is None:
        raise ImproperlyConfigured("MAILER needs the MAILERS setting of Django 6.1.")
    if mailers is not None and not (conf.backend or conf.options):
        backend = mail.mailers[conf.mailer or _only_real_mailer(mailers)]  # type: ignore[attr-defined,unused-ignore]
    else:
        backend_class = import_string(conf.backend or _SMTP)
        arguments = dict(conf.options)
        if django.VERSION >= (6, 1) and issubclass(backend_class, smtp.EmailBackend):
            # An alias tells it to leave the EMAIL_* settings alone, and None to read them.
            arguments["alias"] = None if mailers is None else conf.name
        backend = backend_class(**arguments)
    if getattr(backend, "is_outbox", False):
        raise TransportIsOutbox("It is the outbox itself, so its mail would never leave.")
    return backend


def _only_real_mailer(mailers: dict[str, Any]) -> str:
    real = [
        alias
        for alias, entry in mailers.items()
        if not getattr(import_string(entry.get("BACKEND", _SMTP)), "is_outbox", False)
    ]
    if len(real) != 1:
        raise ImproperlyConfigured('Set "MAILER" to the entry of MAILERS that really sends.')
    return real[0]


def _under_test() -> bool:
    """Whether Django's test environment is set up, by its own runner or by pytest-django."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def _is_plain_smtp(backend: Any) -> bool:
    """A subclass that signs or reroutes mail as it sends must keep doing so."""
    return isinstance(backend, smtp.EmailBackend) and all(
        getattr(type(backend), name) is getattr(smtp.EmailBackend, name)
        for name in ("send_messages", "_send")
    )


def _is_anymail(backend: Any) -> bool:
    base = sys.modules.get("anymail.backends.base")
    return base is not None and isinstance(backend, base.AnymailBaseBackend)


def _anymail_transport(backend: Any) -> type[Transport]:
    # Imported here, since Anymail and boto3 are optional.
    if hasattr(backend, "client_params"):
        from .amazon_ses import AmazonSesTransport

        return AmazonSesTransport
    from .anymail import AnymailTransport

    return AnymailTransport
