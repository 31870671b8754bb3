"""What each provider documents: its refusals, its idempotency and its look-up."""

import pkgutil
from functools import cache
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from ...values import suggest
from .base import CORRELATION_KEY, Provider

__all__ = ["CORRELATION_KEY", "Provider", "provider_class", "provider_for_esp"]


@cache
def _built_in() -> dict[str, type[Provider]]:
    modules = [
        import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    ]
    return {
        _simplify(member.name): member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Provider) and member.name
    }


def _simplify(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def provider_for_esp(esp_name: str) -> type[Provider] | None:
    aliases = {"ses": "amazonses", "sendinblue": "brevo"}
    name = _simplify(esp_name)
    return _built_in().get(aliases.get(name, name))


def provider_class(name: str) -> type[Provider]:
    """A built-in provider by its name, or any by its dotted path."""
    found = import_string(name) if "." in name else provider_for_esp(name)
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise ImproperlyConfigured(f"{name!r} is not a provider. {suggest(name, _built_in())}")
    return found
