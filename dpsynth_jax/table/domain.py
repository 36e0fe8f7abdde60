"""The public domain of a table, as arrays.

Every column lives on a lattice of integers: position = round(value * multiplier / divisor).
A category's position is its index. A column whose precision is undeclared has several candidate
lattices, coarsest first, and the last is fine enough to hold its floats exactly.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int64

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.table.column import BOUNDED, Column
from dpsynth_jax.table.text import MICROSECONDS_A_DAY

POSITION_BITS = 60
# Past this many digits, a float that is not round often looks as if it were.
SIGNIFICANT_DIGITS = 13
DATETIME_STEPS = (MICROSECONDS_A_DAY, 3_600 * 10**6, 60 * 10**6, 10**6, 10**3, 1)
DURATION_STEPS = ("86400", "3600", "60", "1", "1e-3", "1e-6", "1e-9")
FEW_VALUES = 128


@pytree
class Lattice:
    multiplier: Float64[Array, "columns *_"]
    divisor: Float64[Array, "columns *_"]
    first: Int64[Array, "columns *_"]
    last: Int64[Array, "columns *_"]

    def position(self, values: Float64[Array, "columns rows"]) -> Int64[Array, "columns rows"]:
        """The nearest point within the bounds. A missing value gets the first."""
        scaled = jnp.rint(jnp.where(jnp.isnan(values), -jnp.inf, values) * self.points_per_unit)
        limit = 2.0 ** (POSITION_BITS + 1)
        return jnp.clip(scaled.clip(-limit, limit).astype(jnp.int64), self.first, self.last)

    def value(self, positions: Any) -> Any:
        """The values at these positions, in NumPy or JAX."""
        # Dividing by a power of ten gives the float that the decimal would parse to. XLA would
        # multiply by a reciprocal instead, and miss by a bit, if the divisor were a mere broadcast.
        return positions * self.divisor / (self.multiplier * (positions > -(2**62)))

    @property
    def points_per_unit(self) -> Array:
        return self.multiplier / self.divisor


@pytree
class ColumnShape:
    """The facts about a column that fix the shape of a compiled program.

    `size` bounds its possible values, missing aside, and is None for a number with more than
    FEW_VALUES. `ordered` is true of all but categories without a declared order.
    """

    name: str = static()
    size: int | None = static()
    labelled: bool = static()
    ordered: bool = static()
    nullable: bool = static()
    votes_on_precision: bool = static()


@pytree
class Domain:
    """`declared` marks the columns whose nullability came from the user."""

    lattices: Lattice
    declared: Bool[Array, " columns"]
    float_error: Float64[Array, " columns"]
    shapes: tuple[ColumnShape, ...] = static()

    @property
    def names(self) -> list[str]:
        return [shape.name for shape in self.shapes]

    def loosened(self) -> "Domain":
        """With sizes rounded far up, so that schemas learned from one table share a program."""

        def loosen(shape: ColumnShape) -> ColumnShape:
            size = shape.size if shape.labelled else None
            if size and size > 2:
                size = max(2 ** (size - 1).bit_length(), 64)
            return dataclasses.replace(shape, size=size)

        return dataclasses.replace(self, shapes=tuple(map(loosen, self.shapes)))

    def flags(self, field: str) -> np.ndarray:
        """One field of every column's shape."""
        return np.array([getattr(shape, field) for shape in self.shapes], bool)


def _steps(column: Column) -> list[Fraction]:
    """The candidate distances between neighbouring values."""
    magnitude = max(*map(abs, column.limits), 1e-289)
    finest = Fraction(2) ** (math.frexp(magnitude)[1] - POSITION_BITS)
    if column.type == "datetime":
        return [Fraction(step) for step in DATETIME_STEPS]
    if column.type == "duration":
        return [step for step in map(Fraction, DURATION_STEPS) if step >= finest]
    if column.type != "real":
        return [max(Fraction(1), finest)]
    if column.decimals is not None:
        return [max(Fraction(10) ** -column.decimals, finest)]
    digits = math.floor(math.log10(magnitude)) + 1
    places = range(max(0, -digits), min(SIGNIFICANT_DIGITS - digits, 22) + 1)
    return [*(Fraction(10) ** -place for place in places), finest]


@functools.lru_cache(maxsize=4_096)
def lattice_rows(name: str, column: Column) -> list[tuple[float, float, int, int]]:
    """Each candidate lattice that has a point within the bounds."""
    rows = []
    for step in _steps(column):
        # A bound of 0.1 means the decimal, not the float just above it.
        is_binary = step.denominator % 5 != 0
        lower, upper = (Fraction(b if is_binary else repr(float(b))) / step for b in column.limits)
        if (first := math.ceil(lower)) <= (last := math.floor(upper)):
            rows.append((float(step.denominator), float(step.numerator), first, last))
    if not rows:
        raise InputError(f"Schema, column {name!r}: no value with its decimals is within bounds.")
    return rows


def build_domain(
    columns: dict[str, Column], declared: Sequence[bool], float_error: Sequence[float]
) -> Domain:
    """The domain of complete columns. An open nullability allows missing cells."""
    candidates = [lattice_rows(name, column) for name, column in columns.items()]
    shapes = []
    for (name, column), rows in zip(columns.items(), candidates, strict=True):
        labelled, (*_, first, last) = column.type not in BOUNDED, rows[-1]
        size = last - first + 1
        shapes.append(
            ColumnShape(
                name=name,
                size=size if labelled or size <= FEW_VALUES else None,
                labelled=labelled,
                ordered=column.type != "categorical" or bool(column.ordered),
                nullable=column.nullable is not False,
                votes_on_precision=len(rows) > 1,
            )
        )
    width = SIGNIFICANT_DIGITS + 2 if any(len(rows) > 1 for rows in candidates) else 1
    padded = np.array([rows + rows[-1:] * (width - len(rows)) for rows in candidates], object)
    fields = [padded[..., i].astype(dtype) for i, dtype in enumerate("ddqq")]
    arrays = jax.device_put((*fields, np.array(declared, bool), np.array(float_error, float)))
    return Domain(Lattice(*arrays[:4]), arrays[4], arrays[5], tuple(shapes))
