"""Chooses the transport from the class of the backend that the project already has."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import django
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.backends import locmem, smtp
from django.utils.module_loading import import_string

from .. import values
from ..conf import DEFAULT_TRANSPORT, TransportConf
from ..django_internals import under_test
from .base import Transport
from .gateway import GatewayBackend
from .gateway_transport import GatewayTransport
from .generic import GenericTransport
from .providers import Provider, provider_class, provider_for_esp
from .smtp import SmtpTransport
from .smtp_connecting import overrides
from .smtp_subclass import SmtpSubclassTransport
from .switched_off import (
    SMTP_BACKEND,
    SwitchedOffTransport,
    get_mailers,
    is_switched_off,
    sends_nothing,
)

_SMTP_READERS: dict[str, Callable[[object], object]] = {
    "host": values.text,
    "port": values.count,
    "use_tls": values.flag,
    "use_ssl": values.flag,
    "timeout": lambda text: values.positive_duration(text).total_seconds(),
}
_OTHER_QUEUES = {"django_q2_email_backend", "mailer", "post_office"}


class TransportIsOutbox(ImproperlyConfigured):
    pass


def make_transport(conf: TransportConf) -> Transport:
    if under_test() and not conf.live_in_tests:
        return GenericTransport(conf, locmem.EmailBackend(), Provider({}))
    return SwitchedOffTransport(conf) if is_switched_off(conf) else make_live_transport(conf)


def make_live_transport(conf: TransportConf) -> Transport:
    backend = make_backend(conf)
    named = provider_class(conf.provider) if conf.provider else None
    kind: type[Transport] = GenericTransport
    options = dict(vars(backend))
    if isinstance(backend, GatewayBackend):
        kind, named = GatewayTransport, named or provider_class("gateway")
        options["headers"] = backend.headers()
    elif _is_anymail(backend):
        kind, named = _anymail_transport(backend), named or provider_for_esp(backend.esp_name)
    elif _is_django_ses(backend):
        from .django_ses import DjangoSesTransport  # here, since boto3 is optional

        kind, named = DjangoSesTransport, named or provider_class("ses")
    elif isinstance(backend, smtp.EmailBackend):
        # A subclass that signs or reroutes mail as it sends must keep doing so.
        sends_its_own_way = overrides(backend, "send_messages", "_send")
        kind = SmtpSubclassTransport if sends_its_own_way else SmtpTransport
        options = (named or Provider).relay_options(backend)
    is_other_sender = not issubclass(kind, SmtpTransport) and not sends_nothing(type(backend))
    if is_other_sender and (conf.imap or conf.oauth2_token):
        raise ImproperlyConfigured("IMAP and OAUTH2_TOKEN are for SMTP, and it is not that.")
    given = {name.lower(): value for name, value in conf.provider_options.items()}
    return kind(conf, backend, (named or Provider)(options | given))


def make_backend(conf: TransportConf) -> Any:
    mailers = get_mailers()
    if conf.mailer and (conf.backend or conf.options):
        raise ImproperlyConfigured("Give either MAILER, or BACKEND and OPTIONS.")
    if conf.mailer and mailers is None:
        raise ImproperlyConfigured("MAILER needs the MAILERS setting of Django 6.1.")
    if mailers is not None and not (conf.backend or conf.options):
        backend = mail.mailers[conf.mailer or _only_real_mailer(mailers)]  # type: ignore[attr-defined,unused-ignore]
    else:
        backend_class = import_string(conf.backend or SMTP_BACKEND)
        arguments = _arguments(backend_class, conf)
        if django.VERSION >= (6, 1) and issubclass(backend_class, smtp.EmailBackend):
            # An alias tells it to leave the EMAIL_* settings alone, and None to read them.
            arguments["alias"] = None if mailers is None else conf.name
        backend = backend_class(**arguments)
    if getattr(backend, "is_outbox", False):
        raise TransportIsOutbox("It is the outbox itself, so its mail would never leave.")
    if type(backend).__module__.partition(".")[0] in _OTHER_QUEUES:
        raise ImproperlyConfigured("It is another queue. Name the backend that really sends.")
    return backend


def _arguments(backend_class: Any, conf: TransportConf) -> dict[str, Any]:
    arguments = {name.lower() if name.isupper() else name: v for name, v in conf.options.items()}
    # These two would ignore a misspelt option, and SMTP would then use another account's.
    if backend_class.__init__ in (smtp.EmailBackend.__init__, GatewayBackend.__init__):
        known = inspect.signature(backend_class).parameters.keys() - {"kwargs"}
        for name in arguments.keys() - known:
            raise ImproperlyConfigured(f"{name!r} is not an option. {values.suggest(name, known)}")
    if issubclass(backend_class, smtp.EmailBackend):
        for name, read in _SMTP_READERS.items():
            if isinstance(text := arguments.get(name), str):
                try:
                    arguments[name] = read(text) if text.strip() else None
                except ValueError as error:
                    raise ImproperlyConfigured(f"The option {name!r} {error}.") from None
        if arguments.get("host") and conf.name != DEFAULT_TRANSPORT:
            return {"username": "", "password": ""} | arguments  # EMAIL_HOST's are not for it
    return arguments


def _only_real_mailer(mailers: dict[str, Any]) -> str:
    real = [
        alias
        for alias, entry in mailers.items()
        if not getattr(import_string(entry.get("BACKEND", SMTP_BACKEND)), "is_outbox", False)
    ]
    if len(real) != 1:
        raise ImproperlyConfigured('Set "MAILER" to the entry of MAILERS that really sends.')
    return real[0]


def _is_django_ses(backend: Any) -> bool:
    package = sys.modules.get("django_ses")
    return package is not None and isinstance(backend, package.SESBackend)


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
