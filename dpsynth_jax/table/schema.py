"""The schema: everything about a table's columns that is public."""

import collections
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.table.column import Column
from dpsynth_jax.table.conform import conform
from dpsynth_jax.table.decoding import decode, natural_storage
from dpsynth_jax.table.discovery.public import describe_public
from dpsynth_jax.table.domain import build_domain, lattice_rows
from dpsynth_jax.table.encoding import Cells, read_frame
from dpsynth_jax.table.records import Records
from dpsynth_jax.table.rows import Table


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    counts = collections.Counter(key for key, _ in pairs)
    if repeated := [key for key, count in counts.items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is repeated")
    return dict(pairs)


def as_json(columns: Mapping[str, Mapping[str, Any]]) -> str:
    """One column on each line."""
    lines = (json.dumps({k: v}, ensure_ascii=False)[1:-1] for k, v in columns.items())
    return "{\n  " + ",\n  ".join(lines) + "\n}"


class Schema(Mapping[str, Column]):
    """Columns by name. What it leaves out, the front door learns privately."""

    def __init__(self, columns: Mapping[Any, Column | Mapping[str, Any]]) -> None:
        if not isinstance(columns, Mapping):
            raise InputError("A schema must map column names to their descriptions.")
        self._columns = {
            str(name): fields if isinstance(fields, Column) else Column.from_dict(name, fields)
            for name, fields in columns.items()
        }
        for name, column in self.items():
            if not column.lacks:
                lattice_rows(name, column)

    @classmethod
    def from_dict(cls, columns: Mapping[Any, Mapping[str, Any]]) -> "Schema":
        return cls(columns)

    @classmethod
    def from_json(cls, path: str | os.PathLike) -> "Schema":
        try:
            columns = json.loads(Path(path).read_bytes(), object_pairs_hook=_without_repeats)
            json.dumps(columns, ensure_ascii=False).encode()  # JSON can spell half a character.
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"Cannot read the schema {path}: {error}.") from None
        return cls(columns)

    @classmethod
    def from_public(cls, frame: pd.DataFrame) -> "Schema":
        """Read the domain off a table, with no noise. The table must not be confidential."""
        return cls({name: describe_public(name, c) for name, c in read_frame(frame).items()})

    @classmethod
    def coerce(cls, schema: "Schema | Mapping | str | os.PathLike | None") -> "Schema":
        """The front door's `schema=`."""
        if isinstance(schema, str | os.PathLike):
            return cls.from_json(schema)
        return cls({} if schema is None else schema)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        return {name: column.to_dict() for name, column in self.items()}

    def to_json(self, path: str | os.PathLike) -> None:
        with atomic_write(Path(path)) as temporary:
            temporary.write_text(f"{as_json(self.to_dict())}\n", encoding="utf-8")

    def for_table(
        self, cells: Mapping[str, Cells], person: str | None = None, weights: str | None = None
    ) -> dict[str, Column]:
        """A description of each column but `person`, with what its storage type implies."""
        undeclared = [name for name in cells if name not in (*self, person, weights)]
        absent = [name for name in self if name not in cells]
        # A schema may cover more than the table, but a name on each side is likely a misspelling.
        if absent and undeclared:
            raise InputError(
                f"The schema has a column {absent[0]!r} that the table lacks, "
                f"while the table's {undeclared[0]!r} is not in the schema."
            )
        return {
            name: conform(name, self.get(name, Column()), column.storage)
            for name, column in cells.items()
            if name != person
        }

    def encode(self, frame: pd.DataFrame) -> Table:
        """The frame as a pytree for the array layer. The schema must be complete."""
        require_x64()
        cells = read_frame(frame)
        self.for_table(cells)
        columns = {name: self.get(name, Column()) for name in cells}
        for name, column in columns.items():
            if column.lacks:
                raise InputError(
                    f"Encoding needs a complete schema: {name!r} lacks {column.lacks}."
                )
        domain = build_domain(
            columns,
            [column.nullable is not None for column in columns.values()],
            [column.storage.float_error for column in cells.values()],
        )
        return dataclasses.replace(Records.held(cells).table(columns, None), domain=domain)

    def decode(self, table: Table) -> pd.DataFrame:
        """The table's valid rows, within the schema's domain and in natural dtypes."""
        if table.values.ndim != 2:
            raise InputError("Decode one table at a time, not a batch of them.")
        rows = np.asarray(table.values)[:, np.asarray(table.valid)]
        series = {}
        for name, values in zip(table.domain.names, rows, strict=True):
            column = self[name]
            values = values.clip(*column.limits)
            if column.nullable is False:
                values = np.nan_to_num(values, nan=column.limits[0])
            values = values if column.type == "real" else np.rint(values)
            series[name] = decode(values, column, natural_storage(column))
        return pd.DataFrame(series, copy=False)

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"Schema({as_json(self.to_dict())})"
