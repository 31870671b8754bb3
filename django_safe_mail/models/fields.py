import json
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.core.checks import CheckMessage
from django.db import models
from django.utils import timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


def to_microseconds(moment: datetime) -> int:
    aware = moment if moment.tzinfo else timezone.make_aware(moment)
    return (aware - _EPOCH) // _MICROSECOND


def from_microseconds(count: int) -> datetime:
    return _EPOCH + count * _MICROSECOND


class InstantField(_Field):
    """An aware datetime, stored as microseconds since 1970.

    With `USE_TZ = False` a DateTimeField holds local time, in which an hour comes twice a year.
    """

    def get_internal_type(self) -> str:
        return "BigIntegerField"

    def from_db_value(self, value: int | None, *context: Any) -> datetime | None:
        return None if value is None else from_microseconds(value)

    def to_python(self, value: Any) -> Any:
        return datetime.fromisoformat(value) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> int | None:
        return None if value is None else to_microseconds(self.to_python(value))


class JsonTextField(_Field):
    """JSON kept as text, which every database stores alike and none has to parse."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str, *context: Any) -> Any:
        return self.to_python(value)

    def to_python(self, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(value)

    def value_to_string(self, obj: models.Model) -> str:
        return self.get_prep_value(self.value_from_object(obj))


class PartlyIndexed(models.Model):
    """MySQL builds a partial index as a full one. Ours serve either way, so it need not warn."""

    class Meta:
        abstract = True

    @classmethod
    def check(cls, **kwargs: Any) -> list[CheckMessage]:
        return [message for message in super().check(**kwargs) if message.id != "models.W037"]
