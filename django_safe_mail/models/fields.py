import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.checks import CheckMessage
from django.db import models
from django.db.models.functions.datetime import TruncBase
from django.utils import timezone

from .days import Day

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
    _DateTimeField = models.DateTimeField[Any, Any]
else:
    _Field, _DateTimeField = models.Field, models.DateTimeField


def _aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else timezone.make_aware(moment)


def utc_text(moment: datetime) -> str:
    """As Django writes a time to SQLite and MySQL, whose columns hold no zone."""
    return str(_aware(moment).astimezone(UTC))[: -len("+00:00")]


class UtcDateTimeField(_DateTimeField):
    """A DateTimeField that is stored in UTC and loads aware, whatever `USE_TZ` says.

    With `USE_TZ = False` Django's own holds local time, in which an hour comes twice a year.
    """

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        value = value if prepared else self.get_prep_value(value)
        if not isinstance(value, datetime):
            return value
        return _aware(value) if connection.vendor == "postgresql" else utc_text(value)

    def select_format(self, compiler: Any, sql: str, params: Any) -> Any:
        # Without USE_TZ, Django has the driver drop the offset from what PostgreSQL returns.
        loses_offset = compiler.connection.vendor == "postgresql" and not settings.USE_TZ
        if loses_offset and not compiler.query.subquery:
            return f"EXTRACT(EPOCH FROM {sql})", params
        return sql, params

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if value is None or getattr(value, "tzinfo", None) is UTC:
            return value
        if isinstance(value, Decimal):
            return _EPOCH + int(value * 1_000_000) * _MICROSECOND
        if value.tzinfo and isinstance(expression, TruncBase):
            return value  # in the zone that the caller asked for
        if connection.vendor == "postgresql":
            return value.replace(tzinfo=ZoneInfo(connection.timezone_name)).astimezone(UTC)
        return value.replace(tzinfo=UTC)


UtcDateTimeField.register_lookup(Day)


# In turn: an escaped backslash and a surrogate pair, which stay, then NUL or a lone surrogate.
_ESCAPES = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\u0000|\\ud[89a-f]..")


class StorableJSONEncoder(json.JSONEncoder):
    """Replaces NUL and lone surrogates, for which a database would refuse the whole row.

    It writes ASCII, so that emoji also fit in MySQL's utf8mb3.
    """

    def encode(self, o: Any) -> str:
        text = super().encode(o)
        if "\\u0000" in text or "\\ud" in text:
            return _ESCAPES.sub(lambda escape: escape[1] or "\\ufffd", text)
        return text

    def default(self, o: Any) -> Any:
        return _aware(o).isoformat() if isinstance(o, datetime) else super().default(o)


class PartlyIndexed(models.Model):
    """MySQL builds a partial index as a full one. Ours serve either way, so it need not warn."""

    class Meta:
        abstract = True

    @classmethod
    def check(cls, **kwargs: Any) -> list[CheckMessage]:
        return [message for message in super().check(**kwargs) if message.id != "models.W037"]


class InstantField(_Field):
    """Microseconds since 1970. Only migration 0001 has such columns."""

    def get_internal_type(self) -> str:
        return "BigIntegerField"

    def from_db_value(self, value: int | None, *context: Any) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND

    def to_python(self, value: Any) -> Any:
        return datetime.fromisoformat(value) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> int | None:
        return None if value is None else (_aware(self.to_python(value)) - _EPOCH) // _MICROSECOND


class JsonTextField(_Field):
    """JSON kept as text. Only migration 0001 has such columns."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str, *context: Any) -> Any:
        return self.to_python(value)

    def to_python(self, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(value)
