"""A confidential table's columns as numbers with public bounds."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import Column, Schema
from dpsynth_jax.table.column import Label
from dpsynth_jax.table.conform import conform
from dpsynth_jax.table.encoding import Cells, read_frame

SchemaLike = Schema | Mapping[str, Any] | str | os.PathLike | None
BoundsByName = Mapping[str, tuple[float, float]] | None
MOST_INTEGER_LEVELS = 1000


class Variable(NamedTuple):
    """`values` are confidential, within the bounds or NaN. All else is public."""

    name: str
    values: np.ndarray
    lower: float
    upper: float

    def times(self, other: "Variable") -> "Variable":
        corners = np.outer([self.lower, self.upper], [other.lower, other.upper])
        name = f"{self.name}:{other.name}"
        return Variable(name, self.values * other.values, corners.min(), corners.max())


@dataclasses.dataclass(frozen=True)
class Source:
    """A table with its declarations. Nothing about a column is read off its cells."""

    cells: dict[str, Cells]
    declared: Mapping[str, Column]

    @classmethod
    def of(cls, data: pd.DataFrame, schema: SchemaLike, bounds: BoundsByName = None) -> "Source":
        declared = dict(Schema.coerce(schema))
        if not isinstance(bounds, Mapping | None):
            raise InputError("bounds must map column names to (lower, upper).")
        for name, pair in (bounds or {}).items():
            if np.shape(pair) != (2,):
                raise InputError(f"The bounds of {name!r} must be (lower, upper), not {pair!r}.")
            fields = {"type": "real", "lower": pair[0], "upper": pair[1]}
            declared[str(name)] = Column.from_dict(name, fields)
        return cls(read_frame(data), declared)

    def column(self, name: str) -> Column:
        if name not in self.cells:
            raise InputError(f"The table has no column {name!r}.")
        column = conform(name, self.declared.get(name, Column()), self.cells[name].storage)
        if column.lacks:
            raise InputError(
                f"Column {name!r} lacks {column.lacks}: declare its public bounds or categories."
            )
        return column

    def is_categorical(self, name: str) -> bool:
        return self.column(name).type == "categorical"

    def numbers(self, name: str) -> Variable:
        if self.is_categorical(name):
            raise InputError(f"Column {name!r} is categorical, but a number is needed here.")
        column = self.column(name)
        values = np.clip(self.cells[name].encode(column).astype(float), *column.limits)
        return Variable(name, values, *column.limits)

    def levels(self, name: str) -> tuple[list[Label], np.ndarray]:
        """A column's public labels, and each row's position among them or NaN."""
        column = self.column(name)
        if column.categories is not None:
            return list(column.categories), self.cells[name].encode(column)
        _, values, lower, upper = self.numbers(name)
        if column.type == "boolean":
            return [False, True], values
        if column.type != "integer" or upper - lower >= MOST_INTEGER_LEVELS:
            raise InputError(f"Column {name!r} has too many values for levels: bin it first.")
        return list(range(int(lower), int(upper) + 1)), np.rint(values) - lower

    def indicators(self, name: str, prefix: str) -> list[Variable]:
        """One for each level but the first."""
        labels, codes = self.levels(name)
        missing = np.where(np.isnan(codes), np.nan, 0)
        return [
            Variable(f"{prefix}[T.{label}]", (codes == code) + missing, 0, 1)
            for code, label in enumerate(labels)
        ][1:]
