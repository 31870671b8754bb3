"""The `SAFE_MAIL` setting, typed and read on first use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from . import values

DEFAULT_TRANSPORT = "default"
_RETRY_DELAYS = tuple(timedelta(minutes=m) for m in (1, 5, 15, 30, 60, 180, 360, 720, 1440))


def _setting(read: Callable[[object], Any], default: Any = None, unset: object = (None, "")) -> Any:
    return field(default_factory=lambda: default, metadata={"read": read, "unset": unset})


@dataclass(frozen=True, eq=False)
class TransportConf:
    name: str = DEFAULT_TRANSPORT
    backend: str = _setting(values.text, "")
    options: dict[str, Any] = _setting(values.mapping, {})
    mailer: str = _setting(values.text, "")
    provider: str = _setting(values.text, "")
    provider_options: dict[str, Any] = _setting(values.mapping, {})
    connections: int | None = _setting(values.count)
    workers: int = _setting(values.count, 1)
    rate: values.Rate | None = _setting(values.rate)
    timeout: timedelta = _setting(values.positive_duration, timedelta(seconds=120))
    fallback: str = _setting(values.name, "")
    keep_alive: bool | None = _setting(values.flag)
    chaining: bool = _setting(values.flag, True)
    oauth2_token: Callable[[], str] | None = _setting(values.function)
    imap: dict[str, Any] = _setting(values.mapping, {})
    live_in_tests: bool = _setting(values.flag, False)


@dataclass(frozen=True)
class Purpose:
    priority: int = _setting(values.priority, 0)
    expires_after: timedelta | None = _setting(values.positive_duration)
    transport: str = _setting(values.name, "")
    retry_delays: tuple[timedelta, ...] | None = _setting(values.durations)
    sensitive: bool = _setting(values.flag, False)
    marketing: bool = _setting(values.flag, False)
    use_automatic_blocks: bool = _setting(values.flag, False)
    check_attachments: bool = _setting(values.flag, False)
    on_uncertain: str = _setting(values.one_of("hold", "dismiss"), "hold")
    dismiss_after: timedelta = _setting(values.duration, timedelta(hours=1))
    match: Callable[[Any], object] | None = _setting(values.function)
    still_valid: Callable[[Any], object] | None = _setting(values.function)


_NO_PURPOSE = Purpose()


@dataclass(frozen=True)
class Conf:
    transports: dict[str, TransportConf] = _setting(values.mapping, {})
    purposes: dict[str, Purpose] = _setting(values.mapping, {})
    retry_delays: tuple[timedelta, ...] = _setting(values.durations, _RETRY_DELAYS)
    max_size: int = _setting(values.count, 25 * 2**20)
    # None is an error here, since whoever writes it may mean "for ever".
    keep_content: timedelta = _setting(values.duration, timedelta(days=7), unset=[""])
    keep_history: timedelta = _setting(values.duration, timedelta(days=90), unset=[""])
    overdue_after: timedelta = _setting(values.positive_duration, timedelta(minutes=15))
    site_url: str = _setting(values.text, "")
    runner: str = _setting(values.one_of("django-q2", "celery", "django.tasks", "none"), "")
    allow_only: tuple[str, ...] | None = _setting(values.words)
    redirect_to: str = _setting(values.address, "")

    def routes(self, transport: str) -> list[TransportConf]:
        """A transport, its fallback, that one's fallback, and so on."""
        found: list[TransportConf] = []
        while (conf := self.transports.get(transport)) and conf not in found:
            found.append(conf)
            transport = conf.fallback
        return found

    def purpose(self, name: str) -> Purpose:
        """Stored mail can outlive its purpose's entry, and then follows the defaults."""
        return self.purposes.get(name, _NO_PURPOSE)

    def retry_delays_for(self, purpose: str) -> tuple[timedelta, ...]:
        own = self.purpose(purpose).retry_delays
        return self.retry_delays if own is None else own


class Problem(NamedTuple):
    id: str
    message: str
    hint: str


class _Reader:
    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def value(self, read: Callable[[object], Any], given: object, where: str) -> Any:
        try:
            return read(given)
        except ValueError as error:
            self.problems.append(Problem("E002", f"{where} has a bad value.", f"It {error}."))
            return None

    def section[Section: (Conf, TransportConf, Purpose)](
        self, kind: type[Section], given: object, where: str
    ) -> Section:
        spell = str.lower if kind is Purpose else str.upper
        known = {spell(entry.name): entry for entry in fields(kind) if entry.metadata}
        found = {}
        for name, value in (self.value(values.mapping, given, where) or {}).items():
            place = f"{where}[{name!r}]"
            if (entry := known.get(spell(str(name).strip()))) is None:
                hint = values.suggest(name, known)
                self.problems.append(Problem("E001", f"{place} is not a setting.", hint))
            elif value not in entry.metadata["unset"]:
                found[entry.name] = self.value(entry.metadata["read"], value, place)
        return kind(**{name: value for name, value in found.items() if value is not None})

    def named[Section: (Conf, TransportConf, Purpose)](
        self, kind: type[Section], given: dict[str, Any], where: str
    ) -> dict[str, Section]:
        sections = {}
        for name, entry in given.items():
            place = f"SAFE_MAIL[{where!r}][{name!r}]"
            sections[self.value(values.name, name, place)] = self.section(kind, entry, place)
        return sections


def read_conf() -> tuple[Conf, list[Problem]]:
    reader = _Reader()
    conf = reader.section(Conf, getattr(settings, "SAFE_MAIL", {}), "SAFE_MAIL")
    purposes = reader.named(Purpose, conf.purposes, "PURPOSES")
    transports = {DEFAULT_TRANSPORT: TransportConf()}
    for name, transport in reader.named(TransportConf, conf.transports, "TRANSPORTS").items():
        transports[name] = replace(transport, name=name)
    for name, purpose in purposes.items():
        if purpose.transport and purpose.transport not in transports:
            message = f"The purpose {name!r} names the unknown transport {purpose.transport!r}."
            hint = values.suggest(purpose.transport, transports)
            reader.problems.append(Problem("E002", message, hint))
    conf = replace(conf, transports=transports, purposes=purposes)
    return conf, [*reader.problems, *_fallback_problems(conf)]


def _fallback_problems(conf: Conf) -> Iterator[Problem]:
    for name, transport in conf.transports.items():
        routes = conf.routes(name)
        if transport.fallback and transport.fallback not in conf.transports:
            message = f"The transport {name!r} names the unknown fallback {transport.fallback!r}."
            yield Problem("E002", message, values.suggest(transport.fallback, conf.transports))
        elif routes[-1].fallback == name == min(route.name for route in routes):
            cycle = " -> ".join([*(route.name for route in routes), name])
            yield Problem("E008", f"The fallbacks form a cycle: {cycle}.", "Remove one FALLBACK.")


@cache
def get_conf() -> Conf:
    conf, problems = read_conf()
    if problems:
        raise ImproperlyConfigured(" ".join(f"{p.message} {p.hint}" for p in problems))
    return conf


@receiver(setting_changed)
def _forget_conf(**kwargs: Any) -> None:
    get_conf.cache_clear()
