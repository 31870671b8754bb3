"""Changes a table's columns in steps, each of which can be repeated after an interruption.

Django's own operations cannot: MySQL commits every ALTER, so a second run would fail on the first
of them. The table stays in place, and keeps its grants and the foreign keys that point to it.
"""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import Any

from django.db import models, transaction
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from ..models.fields import StorableJSONEncoder

BATCH = 1000
_DECODER = json.JSONDecoder(parse_constant=int)  # int refuses NaN, as the databases do
_ENCODER = StorableJSONEncoder(separators=(",", ":"))


class Table:
    def __init__(self, editor: BaseDatabaseSchemaEditor, model: Any) -> None:
        self._editor, self._model = editor, model
        self._connection = editor.connection
        self._vendor = editor.connection.vendor
        self.name: str = model._meta.db_table

    def run(self, statement: str, *parameters: Any) -> list[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall()) if cursor.description else []

    def columns(self) -> set[str]:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self.name} LIMIT 0")
            return {column[0] for column in cursor.description}

    def constraints(self) -> dict[str, Any]:
        """And indexes."""
        with self._connection.cursor() as cursor:
            return self._connection.introspection.get_constraints(cursor, self.name)

    def create(self) -> None:
        if self.name not in self._connection.introspection.table_names():
            with self._connection.schema_editor(atomic=self._vendor == "postgresql") as editor:
                editor.create_model(self._model)
        self.add_indexes_and_constraints()

    def rename(self, old: str, new: str) -> None:
        if old in self.columns():
            self.run(f"ALTER TABLE {self.name} RENAME COLUMN {old} TO {new}")

    def holds_integers(self, column: str) -> bool:
        introspection = self._connection.introspection
        with self._connection.cursor() as cursor:
            described = introspection.get_table_description(cursor, self.name)
        (found,) = (info for info in described if info.name == column)
        return introspection.get_field_type(found.type_code, found) == "BigIntegerField"

    def add_new_columns(self, names: list[str]) -> None:
        """Each as `new_<name>`, beside the column that it will replace."""
        if f"new_{names[0]}" in self.columns():
            return
        with self._at_once():
            # Filling is several times faster without indexes, and most cover an old column.
            ours = {n: c for n, c in self.constraints().items() if n.startswith("safe_mail_")}
            clauses = [f"ADD COLUMN new_{name} {self._type(name)} NULL" for name in names]
            for name, constraint in ours.items():
                if constraint["check"]:
                    clauses += [] if self._vendor == "sqlite" else [f"DROP CONSTRAINT {name}"]
                elif self._vendor == "mysql":
                    clauses.append(f"DROP INDEX {name}")
                else:
                    self.run(f"DROP INDEX {name}")
            self._alter(clauses)

    def fill(self, values: dict[str, str], json_columns: list[str]) -> None:
        """Set each new column to its SQL expression. The first must never be NULL."""
        key = self._model._meta.pk.column
        assignments = ", ".join(f"new_{name} = {value}" for name, value in values.items())
        update = (
            f"UPDATE {self.name} SET {assignments.replace('%', '%%')}"
            f" WHERE {key} BETWEEN %s AND %s AND new_{next(iter(values))} IS NULL"
        )
        for rows in self.batches(json_columns):
            with transaction.atomic(self._connection.alias):
                for pk, *texts in rows:
                    for column, text in zip(json_columns, texts, strict=True):
                        if (mended := _storable_json(text)) != text:
                            mend = f"UPDATE {self.name} SET {column} = %s WHERE {key} = %s"
                            self.run(mend, mended, pk)
                self.run(update, rows[0][0], rows[-1][0])

    def batches(self, columns: list[str], condition: str = "TRUE") -> Iterator[list[Any]]:
        """Rows of the primary key and these columns."""
        key = self._model._meta.pk.column
        select = f"SELECT {', '.join([key, *columns])} FROM {self.name} WHERE {condition}"
        first = f"ORDER BY {key} LIMIT {BATCH}"
        rows = self.run(f"{select} {first}")
        while rows:
            yield rows
            rows = self.run(f"{select} AND {key} > %s {first}", rows[-1][0])

    def switch_to_new_columns(self, names: list[str], dropped: list[str]) -> None:
        replaced = sorted(self.columns() & set(names))
        required = [name for name in names if not self._field(name).null]
        drops = [f"DROP COLUMN {name}" for name in [*replaced, *dropped]]
        renames = [f"RENAME COLUMN new_{name} TO {name}" for name in names]
        with self._at_once():
            if self._vendor == "mysql":
                nulls = {name: "NOT NULL" if name in required else "NULL" for name in names}
                self._alter(
                    drops + [f"CHANGE new_{n} {n} {self._type(n)} {nulls[n]}" for n in names]
                )
            elif self._vendor == "sqlite":
                self._alter([f"RENAME COLUMN {name} TO old_{name}" for name in replaced] + renames)
                # To alter a field Django rebuilds the table, with just what the model has.
                optional = copy(field := self._field(required[0]))
                optional.null = True
                self._editor.alter_field(self._model, optional, field)
            else:
                self._alter(drops + [f"ALTER new_{name} SET NOT NULL" for name in required])
                for rename in renames:
                    self._alter([rename])

    def add_indexes_and_constraints(self) -> None:
        present = self.constraints()
        for index in self._model._meta.indexes:
            if index.name not in present:
                self._editor.add_index(self._model, index)
        for constraint in self._model._meta.constraints:
            if constraint.name not in present:
                with self._at_once():
                    self._editor.add_constraint(self._model, constraint)

    def drop_index_on(self, column: str) -> None:
        for name, found in self.constraints().items():
            if found["index"] and found["columns"] == [column]:
                self._editor.remove_index(self._model, models.Index(fields=[column], name=name))

    def _field(self, name: str) -> Any:
        return self._model._meta.get_field(name)

    def _type(self, name: str) -> str:
        return str(self._field(name).db_type(self._connection))

    def _alter(self, clauses: list[str]) -> None:
        for some in clauses if self._vendor == "sqlite" else [", ".join(clauses)]:
            self.run(f"ALTER TABLE {self.name} {some}")

    def _at_once(self) -> AbstractContextManager[Any]:
        """MySQL cannot roll an ALTER back, so there each step must be a single statement."""
        can_roll_back = self._connection.features.can_rollback_ddl
        return transaction.atomic(self._connection.alias) if can_roll_back else nullcontext()


def _storable_json(text: str) -> str:
    """A text column took anything. One such value must neither stop the upgrade nor be lost."""
    try:
        value = _DECODER.decode(text)
    except ValueError:
        return _ENCODER.encode({"damaged": text})
    return _ENCODER.encode(value) if "\\u0000" in text or "\\ud" in text else text
