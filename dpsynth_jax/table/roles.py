"""Columns that say whose a row is, how much it counts, and which area it lies in."""

import dataclasses
import math
import numbers
from collections.abc import Container, Hashable

import numpy as np

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.privacy import Neighbours
from dpsynth_jax.table.column import Column
from dpsynth_jax.table.rows import WEIGHT_BITS

MAX_ROWS_EACH = 1_000_000
WEIGHT_RANGE = 1e-9, 1e12


def weight_unit(max_weight: float | None) -> float:
    """Weights are counted in multiples of this power of two, so whole ones stay exact."""
    return 2.0 ** (math.frexp(max_weight)[1] - WEIGHT_BITS) if max_weight else 1.0


@dataclasses.dataclass(frozen=True)
class Roles:
    """`person`, `weights` and `by` are column names. Everything here is public."""

    person: str | None = None
    max_rows: int | None = None
    weights: str | None = None
    max_weight: float | None = None
    by: str | None = None

    @classmethod
    def checked(
        cls,
        names: Container[str],
        person: Hashable = None,
        max_rows: int | None = None,
        weights: Hashable = None,
        max_weight: float | None = None,
        by: Hashable = None,
    ) -> "Roles":
        given = {"person": person, "weights": weights, "by": by}
        for role, name in given.items():
            if name is not None and not (isinstance(name, Hashable) and str(name) in names):
                raise InputError(f"{role} must name one of the table's columns, not {name!r}.")
        named = {role: str(name) for role, name in given.items() if name is not None}
        if len(set(named.values())) < len(named):
            raise InputError("person, weights and by must name different columns.")
        for role, limit, value in (
            ("person", "max_rows", max_rows),
            ("weights", "max_weight", max_weight),
        ):
            if (role in named) != (value is not None):
                raise InputError(f"{role} and {limit} go together: {limit} is its public cap.")
        if max_rows is not None:
            check_count("max_rows", max_rows, 1, MAX_ROWS_EACH)
            max_rows = int(max_rows)
        if max_weight is not None:
            least, most = WEIGHT_RANGE
            if not (isinstance(max_weight, numbers.Real) and least <= max_weight <= most):
                raise InputError(
                    f"max_weight must be from {least} to {most:g}, not {max_weight!r}."
                )
            max_weight = float(max_weight)
        return cls(max_rows=max_rows, max_weight=max_weight, **named)

    def is_modelled(self, name: str) -> bool:
        return name not in (self.person, self.weights, self.by)

    def completed(self, declared: dict[str, Column]) -> dict[str, Column]:
        """With the weights bounded by their cap. The areas must be declared."""
        if self.by is not None and not declared[self.by].categories:
            raise InputError(
                f"by needs a public list of areas: declare the categories of {self.by!r} in the "
                "schema."
            )
        if self.weights is None:
            return declared
        column = declared[self.weights]
        if column.type not in (None, "integer", "real"):
            raise InputError(f"The weights in {self.weights!r} must be numbers, not {column.type}.")
        bounded = Column("real", 0, self.max_weight, format=column.format, missing=column.missing)
        return declared | {self.weights: bounded}

    def weight_levels(self, weights: np.ndarray) -> np.ndarray:
        """A missing or negative weight is 0."""
        unit = weight_unit(self.max_weight)
        most = math.floor((self.max_weight or 1) / unit) * unit
        return np.rint(np.fmax(weights, 0).clip(max=most) / unit)

    def neighbours(self, relation: str) -> Neighbours:
        weight = None if self.weights is None else int(self.weight_levels(np.array(np.inf)))
        return Neighbours(relation, self.max_rows, weight)

    def unweighted(self, relation: str) -> Neighbours:
        """For learning the schema, where each row counts once."""
        return Neighbours(relation, self.max_rows or (None if self.weights is None else 1))
