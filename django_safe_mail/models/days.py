"""`created_at__date=day`, as a comparison with the times at which that day begins and ends.

Django's way converts each row in the database. That uses no index, finds nothing on a MySQL
without time zone tables, and would take our UTC for local time where `USE_TZ` is off.
"""

from datetime import date, datetime, time, timedelta
from typing import Any

from django.db.models import lookups
from django.db.models.functions import TruncDate
from django.utils import timezone


class Day(TruncDate):
    pass


class _ByBounds(lookups.Lookup):
    bounds: tuple[tuple[str, int], ...]
    """Each an operator, and the number of days after the given one whose start it compares to."""

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        days = self.rhs if isinstance(self.rhs, list | tuple) else [self.rhs] * len(self.bounds)
        if not all(type(day) is date and date.min < day < date.max for day in days):
            return super().as_sql(compiler, connection)
        column, field = self.lhs.lhs, self.lhs.lhs.output_field
        sql, column_params = compiler.compile(column)
        tests, params = [], []
        for day, (operator, later) in zip(days, self.bounds, strict=True):
            start = datetime.combine(
                day + timedelta(later), time(), timezone.get_current_timezone()
            )
            tests.append(f"{sql} {operator} %s")
            params += [*column_params, field.get_db_prep_value(start, connection, prepared=True)]
        return f"({' AND '.join(tests)})", tuple(params)


_FROM, _AFTER, _BEFORE, _UP_TO = (">=", 0), (">=", 1), ("<", 0), ("<", 1)
for _lookup, _bounds in {
    lookups.Exact: (_FROM, _UP_TO),
    lookups.Range: (_FROM, _UP_TO),
    lookups.GreaterThanOrEqual: (_FROM,),
    lookups.GreaterThan: (_AFTER,),
    lookups.LessThan: (_BEFORE,),
    lookups.LessThanOrEqual: (_UP_TO,),
}.items():
    Day.register_lookup(type(_lookup.__name__, (_ByBounds, _lookup), {"bounds": _bounds}))
