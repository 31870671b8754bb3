"""Readers for the values of settings and options. Each also takes text from the environment."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from difflib import get_close_matches
from email.utils import getaddresses
from typing import Any, NamedTuple

from django.utils.module_loading import import_string

MAX_PRIORITY = 1000
_CENTURY = 100 * 365 * 86400
_ADDRESS = re.compile(r"[!-)+-?A-~]+@[^\s@*]+")
_PERIODS = {
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["m", "min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
    **dict.fromkeys(["d", "day"], 86400),
}
_FLAGS = {
    **dict.fromkeys(["true", "yes", "on", "1"], True),
    **dict.fromkeys(["false", "no", "off", "0", ""], False),
}


class Rate(NamedTuple):
    mails: int
    seconds: int


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def duration(value: object) -> timedelta:
    seconds = value.total_seconds() if isinstance(value, timedelta) else _number(value)
    if not 0 <= seconds <= _CENTURY:
        raise ValueError("must be a number of seconds or a timedelta, from zero to 100 years")
    return timedelta(seconds=seconds)


def positive_duration(value: object) -> timedelta:
    if not (length := duration(value)):
        raise ValueError("must be longer than zero")
    return length


def durations(value: object) -> tuple[timedelta, ...]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    if not isinstance(value, Iterable):
        raise ValueError("must be a list of durations")
    return tuple(map(duration, value))


def words(value: object) -> tuple[str, ...]:
    """A list, or text with commas or spaces between its items."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(word for item in items for word in re.findall(r"[^\s,;]+", text(item).lower()))


def address(value: object) -> str:
    given = text(value)
    found = [spec for _, spec in getaddresses([given])]
    if len(found) != 1 or not (given.isprintable() and _ADDRESS.fullmatch(found[0])):
        raise ValueError("must be one email address")
    return given


def count(value: object) -> int:
    if not ((number := _number(value)) >= 1 and number.is_integer()):
        raise ValueError("must be a whole number, 1 or more")
    return int(number)


def priority(value: object) -> int:
    if not (abs(number := _number(value)) <= MAX_PRIORITY and number.is_integer()):
        raise ValueError(f"must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}")
    return int(number)


def flag(value: object) -> bool:
    if (word := str(value).strip().lower()) not in _FLAGS:
        raise ValueError("must be True or False")
    return _FLAGS[word]


def rate(value: object) -> Rate:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*([a-z]+)\s*", str(value).lower())
    if not match or not int(match[1]) or match[2] not in _PERIODS:
        raise ValueError('must look like "10/s", "60/m", "500/h" or "2000/d"')
    return Rate(int(match[1]), _PERIODS[match[2]])


def text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a string")
    return value.strip()


def name(value: object) -> str:
    """The name of a transport or a purpose, in which letter case does not count."""
    word = text(value).lower()
    if not (0 < len(word) <= 64 and word.isprintable()):
        raise ValueError("must be a name of 1 to 64 characters")
    return word


def key(value: object) -> str:
    word = str(value).strip()
    if not (0 < len(word) <= 255 and word.isprintable()):
        raise ValueError("must be 1 to 255 printable characters")
    return word


def mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("must be a dict")
    return dict(value)


def function(value: object) -> Callable[..., Any]:
    try:
        found: object = import_string(value.strip()) if isinstance(value, str) else value
    except ImportError as error:
        raise ValueError(f"cannot be imported ({error})") from error
    if not callable(found):
        raise ValueError("must be a function or its dotted path")
    return found


def one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return word

    return read


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or else all of them."""
    by_lower_case = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Known names: {', '.join(by_lower_case.values()) or 'none'}."
