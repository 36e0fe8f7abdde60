"""The one distance between rows that every audit uses, and a quick float32 bound on it.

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

from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.table.column import MAX_MAGNITUDE

# Unlike NaN, this equals itself and sorts, and no two real values are anywhere near as far apart.
MISSING = 2.0**1020
# A label that no other row of any table has. Sharing one code lets a box rule them all out.
LONE = -1.0
PLAIN, NULLABLE, LABELLED = range(3)
# Wider groups of columns become a loop, which keeps the compiled program small.
UNROLLED = 24
TIE_BITS = 12
ROUGH_LIMIT = 1e17
ROUGH_ERROR = 2.0**-22


def namespace(array: Any) -> ModuleType:
    """NumPy for its own arrays, which it sorts far faster on a CPU, and `jax.numpy` otherwise."""
    return jnp if isinstance(array, jax.Array) else np


def tie_class(distances: Any) -> Any:
    """Integers in the order of the distances, equal where only the rounding of a sum differs."""
    return (distances.view(np.int64) + (1 << TIE_BITS - 1)) >> TIE_BITS


def sort_columns(labelled: Any, nullable: Any) -> tuple[np.ndarray, tuple[int, ...]]:
    """The order that a `Metric` wants the columns in, and its `counts`."""
    kinds = np.where(labelled, LABELLED, np.where(nullable, NULLABLE, PLAIN))
    return np.argsort(kinds, kind="stable"), tuple(np.bincount(kinds, minlength=3).tolist())


@pytree
class Metric:
    """`counts` says how many columns are plain numbers, nullable numbers and labels, in turn."""

    weights: Float64[Array, " columns"]
    origin: Float64[Array, " columns"]
    counts: tuple[int, ...] = static()

    @classmethod
    def of(cls, lower: Any, upper: Any, counts: tuple[int, ...]) -> "Metric":
        """From the ends of the original's columns. A constant column keeps its own unit."""
        xp, is_number = namespace(lower), np.arange(len(lower)) < sum(counts[:LABELLED])
        spread = xp.where(is_number & (upper - lower > 1 / MAX_MAGNITUDE), upper - lower, 1)
        origin = xp.where(is_number & (lower <= upper), xp.clip(0, lower, upper), 0)
        return cls(1 / spread, origin, counts)

    @property
    def is_label(self) -> Any:
        return namespace(self.weights).arange(len(self.weights)) >= sum(self.counts[:LABELLED])

    def squared(self, difference: Callable[[Any], Array]) -> Array:
        """The squared distance, from each column's difference in its own units.

        Subtracting before scaling keeps small distances exact, and equal gaps equal.
        """

        def term(kind: int, column: Any) -> Array:
            gap = difference(column)
            scaled = jnp.square(gap * self.weights[column])
            if kind == PLAIN:
                return scaled
            return jnp.where(gap != 0 if kind == LABELLED else abs(gap) > MISSING / 2, 1.0, scaled)

        total = _summed(term, self.counts)
        return jnp.where(total < MISSING, total, MISSING)

    def roughened(self, points: Any) -> Any:
        """The points in float32, and in units of the range."""
        if namespace(points) is jnp:
            scaled = (points - self.origin[:, None]) * self.weights[:, None]
            return scaled.astype(np.float32).clip(-ROUGH_LIMIT, ROUGH_LIMIT)
        # A column at a time, so that there is never a second table in float64.
        rough = np.empty(points.shape, np.float32)
        with np.errstate(over="ignore"):
            for column, (origin, weight) in enumerate(zip(self.origin, self.weights, strict=True)):
                np.multiply(points[..., column, :] - origin, weight, out=rough[..., column, :])
        return rough.clip(-ROUGH_LIMIT, ROUGH_LIMIT, out=rough)

    def rough_squared(self, difference: Callable[[Any], Array]) -> Array:
        """From roughened differences. Rounding aside, it never exceeds `squared`."""

        def term(kind: int, column: Any) -> Array:
            squared = jnp.square(difference(column))
            return squared if kind == PLAIN else jnp.where(squared < 1, squared, 1)

        return _summed(term, self.counts)

    def slack(self, points: Array) -> Float64[Array, " rows"]:
        """How much roughening can add to a distance from these points, on account of their size."""
        is_rounded = (points < MISSING) & ~self.is_label[:, None]
        sizes = jnp.where(is_rounded, abs(self.roughened(points)), 0)
        total = _summed(lambda _, column: sizes[column], self.counts)
        return ROUGH_ERROR * total.astype(float) + 1 / ROUGH_LIMIT

    def rough_reach(self, squared: Array, slack: Array) -> Array:
        """The most that `rough_squared` can be for a row within this squared distance."""
        widened = (jnp.sqrt(squared) + slack) * (1 + (len(self.weights) + 4) * ROUGH_ERROR)
        return jnp.square(widened).astype(np.float32)


def _summed(term: Callable[[int, Any], Array], counts: Sequence[int]) -> Array:
    total, start = None, 0
    for kind, count in enumerate(counts):

        def add(column: Any, total: Array | None, kind: int = kind) -> Array:
            return term(kind, column) if total is None else total + term(kind, column)

        unrolled = count if count <= UNROLLED else (count - 1) % 8 + 1
        for column in range(start, start + unrolled):
            total = add(column, total)
        if unrolled < count:
            total = jax.lax.fori_loop(start + unrolled, start + count, add, total, unroll=8)
        start += count
    assert total is not None
    return total
