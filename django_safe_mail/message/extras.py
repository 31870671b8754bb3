"""Attributes that backends read from a message and that MIME cannot hold, such as Anymail's."""

import inspect
import json
import re
import sys
from contextlib import suppress
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.module_loading import import_string

from ..conf import TransportConf, get_conf

_ANYMAIL = frozenset(
    {
        *("envelope_sender", "esp_extra", "merge_data", "merge_global_data", "merge_headers"),
        *("merge_metadata", "metadata", "send_at", "tags", "template_id"),
        *("track_clicks", "track_opens"),
    }
)
_DJANGO = frozenset(
    {
        *("alternative_subtype", "alternatives", "attachments", "bcc", "body", "cc", "connection"),
        *("content_subtype", "encoding", "extra_headers", "from_email", "mixed_subtype"),
        *("reply_to", "subject", "to", "_connection", "sent_using", "anymail_status"),
    }
)
_SENDGRID = frozenset({"mail_settings", "personalizations", "tracking_settings"})
"""django-sendgrid-v5 takes objects for these, on a subclass too."""
_KNOWN_PACKAGES = frozenset({"anymail", "django", "django_safe_mail"})
_READING_METHODS = ("send_messages", "_send", "build_message_payload")
# `message.name` and `getattr(msg, "name")`, but not `message.name = ...`
_READ_OF_MESSAGE = re.compile(
    r"""(?<![\w.])(?:m|\w*(?:message|msg|mail))(?:\.|, ["'])(\w+)\b(?! = )"""
)
_CREDENTIAL = re.compile(
    r"(?:^|_)(?:token|(?:api|session)_?key|secret|password)$|^key$", re.IGNORECASE
)


def freeze_extras(message: EmailMessage, transport: str | None) -> tuple[dict[str, Any], list[str]]:
    """Returns the attributes to store, and the names of those that a backend may miss."""
    extras = {}
    for name in sorted(_ANYMAIL):
        value = getattr(message, name, type)
        if not isinstance(value, type) and not callable(value):  # Anymail's UNSET is a class
            extras[name] = _freeze_time(value) if name == "send_at" else _as_json(name, value)
    for name in filter(_CREDENTIAL.search, map(str, extras.get("esp_extra") or ())):
        raise _is_credential(f"esp_extra[{name!r}]")

    kind: type = type(message)
    if not (others := sorted((vars(message).keys() | _added_by(kind)) - _DJANGO - _ANYMAIL)):
        return extras, []
    # On a plain message an added attribute is meant for the backend. A subclass also has its
    # own, such as a request or a template's context, which must not keep it from being sent.
    is_plain = kind in (EmailMessage, EmailMultiAlternatives)
    backends = [] if transport is None else _unknown_backends(transport)
    may_be_read = bool(backends)
    if not may_be_read:
        others = [name for name in others if name not in _SENDGRID]
    unstored = []
    for name in others if is_plain or may_be_read else ():
        try:
            extras[name] = _exact_copy(message, name)
        except ValueError:
            is_for_backend = name in _SENDGRID or (is_plain and not name.startswith("_"))
            if any(is_for_backend or name in _seen_to_read(path) for path in backends):
                raise
            unstored.append(name)
    return extras, unstored if may_be_read else []


def has_recipients(message: EmailMessage) -> bool:
    return bool(message.recipients() or getattr(message, "personalizations", None))


def personalized_addresses(items: list[dict[str, Any]]) -> list[str]:
    """django-sendgrid-v5 sends to these in place of `to`, so they belong to the envelope."""
    people = [p for item in items for role in ("to", "cc", "bcc") for p in item.get(role) or ()]
    if not all(isinstance(person, dict) and "email" in person for person in people):
        raise ValueError('Give each recipient of a personalization as {"email": ...}.')
    return [person["email"] for person in people]


def personalizations(extras: dict[str, Any]) -> list[dict[str, Any]]:
    given = extras.get("personalizations")
    return [item for item in given if isinstance(item, dict)] if isinstance(given, list) else []


def thaw_extras(extras: dict[str, Any]) -> dict[str, Any]:
    thawed: dict[str, Any] = json.loads(json.dumps(extras))  # backends change what they get
    if isinstance(send_at := thawed.get("send_at"), dict):
        thawed["send_at"] = datetime.fromisoformat(send_at["datetime"])
    return thawed


@lru_cache(maxsize=256)
def _added_by(kind: type) -> frozenset[str]:
    names = set(dir(kind)) - set(dir(EmailMultiAlternatives))
    return frozenset(name for name in names if not name.startswith("__"))


def _unknown_backends(transport: str) -> list[str]:
    """Those that may read anything. Of Django's, Anymail's and our code we know the needs."""
    conf = get_conf().transports.get(transport) or TransportConf()
    mailers = getattr(settings, "MAILERS", None) or {}
    if conf.backend or conf.options:
        paths = [conf.backend]
    else:
        paths = [m.get("BACKEND") for alias, m in mailers.items() if conf.mailer in ("", alias)]
    return [path for path in paths if path and not _is_known_backend(path)]


def _is_known_backend(path: str) -> bool:
    try:
        backend = import_string(path)
    except ImportError:
        return False  # perhaps only the worker has it
    methods = filter(None, (getattr(backend, name, None) for name in _READING_METHODS))
    return all(method.__module__.partition(".")[0] in _KNOWN_PACKAGES for method in methods)


@lru_cache(maxsize=32)
def _seen_to_read(path: str) -> frozenset[str]:
    """The attributes that a backend's source reads from a message.

    Missing one in the worker is too late: nobody knows whether the backend had sent by then.
    """
    names: set[str] = set()
    with suppress(ImportError, AttributeError):
        for base in import_string(path).__mro__:
            if base.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
                with suppress(OSError, TypeError):  # it has no source
                    source = inspect.getsource(sys.modules[base.__module__])
                    names.update(_READ_OF_MESSAGE.findall(source))
    return frozenset(names)


def _exact_copy(message: EmailMessage, name: str) -> Any:
    if _CREDENTIAL.search(name):
        raise _is_credential(f"The message's {name!r}")
    try:
        if name.startswith("_"):
            raise ValueError("it is private")
        return _plain(getattr(message, name))
    except Exception as error:  # a property can raise anything
        raise ValueError(
            f"The message's {name!r} cannot be stored: {error}. Its backend may read it, so give "
            "it as dicts, lists, strings and numbers, or remove it."
        ) from None


def _plain(value: Any) -> Any:
    """Unlike Django's JSON encoder, it never hands a backend a string in place of a date."""
    if value is None or isinstance(value, str | int | float | Promise):
        return _as_json("", value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _plain(item) for key, item in value.items()}
    raise ValueError(f"JSON cannot hold this {type(value).__name__}")


def _is_credential(what: str) -> ValueError:
    return ValueError(
        f"{what} is a credential, and the outbox stores none. Give that account a transport "
        "of its own, and choose it with mail_options(transport=...)."
    )


def _as_json(name: str, value: object) -> Any:
    try:
        return json.loads(json.dumps(value, cls=DjangoJSONEncoder))
    except TypeError as error:
        raise ValueError(f"The message's {name!r} cannot be stored: {error}") from None


def _freeze_time(value: object) -> Any:
    """A naive time means the caller's time zone, which the worker will not know."""
    if not isinstance(value, date):
        return _as_json("send_at", value)
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    aware = timezone.make_aware(moment) if timezone.is_naive(moment) else moment
    return {"datetime": aware.isoformat()}
