"""The one distance between rows that every audit uses.

It is Euclidean. A number counts its difference over the original's range, a differing category
counts 1, and a missing cell is at 0 from a missing cell and at 1 from any other.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.table import Table
from dpsynth_jax.table.column import MAX_MAGNITUDE

# Unlike NaN, this equals itself and sorts, and no two real values are anywhere near as far apart.
MISSING = 2.0**1020
PLAIN, NULLABLE, LABELLED = range(3)
# Wider groups of columns become a loop, which keeps the compiled program small.
UNROLLED = 24


def namespace(array: Any) -> ModuleType:
    """NumPy for its own arrays, which it sorts far faster on a CPU, and `jax.numpy` otherwise."""
    return np if isinstance(array, np.ndarray | np.generic | float | int) else jnp


def sort_columns(
    labelled: Sequence[bool], nullable: Sequence[bool]
) -> tuple[np.ndarray, tuple[int, ...]]:
    """The order that a `Metric` wants the columns in, and its `counts`."""
    kinds = np.where(labelled, LABELLED, np.where(nullable, NULLABLE, PLAIN))
    return np.argsort(kinds, kind="stable"), tuple(np.bincount(kinds, minlength=3).tolist())


@pytree
class Metric:
    """`counts` says how many columns are plain numbers, nullable numbers and labels, in turn."""

    weights: Float64[Array, " columns"]
    counts: tuple[int, ...] = static()

    @classmethod
    def of(cls, orig: Any, counts: tuple[int, ...], valid: Any = True) -> "Metric":
        """From the original's points. A constant column keeps its own unit."""
        xp = namespace(orig)
        present = (orig < MISSING) & valid
        upper = orig.max(1, where=present, initial=-MISSING)
        spread = upper - orig.min(1, where=present, initial=MISSING)
        is_number = np.arange(len(orig)) < counts[PLAIN] + counts[NULLABLE]
        return cls(1 / xp.where(is_number & (spread > 1 / MAX_MAGNITUDE), spread, 1), counts)

    def squared(self, difference: Callable[[Any], Array], to_box: bool = False) -> Array:
        """The squared distance, from each column's difference in its own units.

        Subtracting before scaling keeps small distances exact, and equal gaps equal. With `to_box`
        the differences are to the nearest point of a box, and the result is a lower bound.
        """

        def term(kind: int, column: Any) -> Array:
            gap = difference(column)
            if kind == LABELLED:
                return jnp.where(gap == 0, 0.0, 1.0)
            scaled = jnp.square(gap * self.weights[column])
            if kind == PLAIN:
                return scaled
            return jnp.where(scaled > 1 if to_box else abs(gap) > MISSING / 2, 1.0, scaled)

        total, start = jnp.zeros(jnp.shape(difference(0))), 0
        for kind, count in enumerate(self.counts):

            def add(column: Any, total: Array, kind: int = kind) -> Array:
                return total + term(kind, column)

            if count > UNROLLED:
                total = jax.lax.fori_loop(start, start + count, add, total, unroll=8)
            else:
                for column in range(start, start + count):
                    total = add(column, total)
            start += count
        return total


def read_cells(table: Table) -> Float64[Array, "columns rows"]:
    """The table's values within its domain, with MISSING for a missing cell."""
    require_x64()
    lattices = table.domain.lattices
    lower, upper = (lattices.value(end)[:, -1:] for end in (lattices.first, lattices.last))
    absent = jnp.where(table.domain.flags("nullable")[:, None], MISSING, lower)
    return jnp.where(jnp.isnan(table.values), absent, table.values.clip(lower, upper))


def points_of(
    orig: Table, *others: Table, columns: Sequence[str] | None = None
) -> tuple[Metric, list[Float64[Array, "columns rows"]]]:
    """The original's metric, and every table's points under it, the original's first."""
    domain = orig.domain
    if any(other.domain.names != domain.names for other in others):
        raise InputError("The tables must have the same columns; encode them with one schema.")
    chosen = np.array([position(orig, name) for name in columns or domain.names])
    nullable = np.any([table.domain.flags("nullable") for table in (orig, *others)], axis=0)
    order, counts = sort_columns(domain.flags("labelled")[chosen].tolist(), nullable[chosen])
    points = [read_cells(table)[chosen[order]] for table in (orig, *others)]
    return Metric.of(points[0], counts, orig.valid), points


def position(table: Table, name: str) -> int:
    if name not in table.domain.names:
        raise InputError(f"Unknown column {name!r}.")
    return table.domain.names.index(name)
