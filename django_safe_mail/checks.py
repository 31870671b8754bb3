from importlib.util import find_spec
from typing import Any

from django.core.checks import CheckMessage, Error

from .conf import TransportConf, read_conf
from .transports.factory import TransportIsOutbox, make_transport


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
        return _error("E007", message, "Install django-safe-mail[gateway].")
    return None
