"""What follows from a numeric column once it is sorted, with its missing cells last."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int

from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart
from dpsynth_jax.table.rows import padded_buffer

Sorted = Float64[Array, " rows"]
MAX_BINS = 10
# Bins and point masses, one cell for the rest if there are only point masses, and missing.
N_CELLS = MAX_BINS + 2
WALK_STEPS = 500


def sorted_column(xp: Any, table: Table, index: Any) -> Sorted:
    column, valid = xp.asarray(table.values)[index], xp.asarray(table.valid)
    if xp is jnp:
        return jnp.sort(jnp.where(valid, column, jnp.nan))
    ordered = padded_buffer(1, len(column))[0, : len(column)]
    ordered[:] = column
    ordered[~valid] = np.nan
    ordered.sort()
    return ordered


def count_below(ordered: Sorted, values: Array) -> Int[Array, "*values"]:
    """Every value that is present lies below NaN."""
    return jnp.searchsorted(ordered, values)


def kolmogorov_smirnov(a: Sorted, n_a: Array, b: Sorted, n_b: Array) -> Float64[Array, ""]:
    """The largest gap between the distribution functions of the first `n_a` and `n_b` values.

    It merges the two without writing the result: a binary search finds where each stretch of the
    merged order begins, and all stretches are then walked at once.
    """

    def read(values: Sorted, n: Array, index: Array) -> Array:
        value = values.at[index].get(mode="clip", wrap_negative_indices=False)
        return jnp.where(index < n, jnp.minimum(value, np.finfo(float).max), jnp.inf)

    steps = min(WALK_STEPS, int(np.sqrt(len(a) + len(b)) / 3) + 1)
    begin = jnp.minimum(jnp.arange(0, len(a) + len(b), steps, jnp.int32), n_a + n_b)

    def narrow(_: Array, ends: tuple) -> tuple:
        low, high = ends
        middle = (low + high) // 2
        further = (low < high) & (read(a, n_a, middle) <= read(b, n_b, begin - middle - 1))
        return jnp.where(further, middle + 1, low), jnp.where(further, high, middle)

    ends = jnp.maximum(begin - n_b, 0), jnp.minimum(begin, n_a)
    first = jax.lax.fori_loop(0, len(a).bit_length(), narrow, ends)[0]

    def walk(step: Array, state: tuple) -> tuple:
        i, previous, widest = state
        j = begin + step - i
        x, y = read(a, n_a, i), read(b, n_b, j)
        value = jnp.minimum(x, y)
        # Only between two different values is there a gap to measure.
        gap = jnp.where(value > previous, abs(i * (1.0 * n_b) - j * (1.0 * n_a)), 0)
        return i + (x <= y), value, jnp.maximum(widest, gap)

    n_a, n_b = n_a.astype(jnp.int64), n_b.astype(jnp.int64)
    start = first, jnp.full(len(begin), jnp.inf), jnp.zeros(len(begin))
    widest = jax.lax.fori_loop(np.int32(0), np.int32(steps + 1), walk, start)[2].max()
    return jnp.where(n_a * n_b > 0, widest / (n_a * n_b), n_a + n_b > 0)


@pytree
class Bins:
    """At most MAX_BINS bins: each value that a tenth of the rows hold, and quantiles of the rest.

    Places that are not needed hold NaN.
    """

    points: Float64[Array, " bins"]
    cuts: Float64[Array, " bins"]

    @classmethod
    def of(cls, ordered: Sorted, n_rows: Array) -> "Bins":
        n = count_below(ordered, jnp.nan)
        # A run of a tenth of the rows covers one of these places.
        values = ordered[np.arange(2 * MAX_BINS) * n // (2 * MAX_BINS)]
        starts = count_below(ordered, values)
        lengths = jnp.searchsorted(ordered, values, side="right") - starts
        is_point = (lengths * MAX_BINS >= n_rows) & (jnp.diff(starts, prepend=-1) > 0) & (n > 0)
        lengths *= is_point

        place, n_bins = np.arange(MAX_BINS), MAX_BINS - is_point.sum()
        n_rest = n - lengths.sum()
        ranks = (n_rest - 1) * (place + 1) // jnp.maximum(n_bins, 1)
        skipped = (starts - (jnp.cumsum(lengths) - lengths) <= ranks[:, None]) * lengths
        cuts = jnp.where(
            (place + 1 < n_bins) & (n_rest > 0), ordered[ranks + skipped.sum(1)], np.nan
        )
        is_nth = is_point & (jnp.cumsum(is_point) == place[:, None] + 1)
        return cls(jnp.nanmax(jnp.where(is_nth, values, jnp.nan), axis=1), cuts)

    def cells(self, values: Float64[Array, " rows"]) -> Array:
        """Each value's cell, below N_CELLS."""
        points, cuts = apart(self.points), apart(self.cuts)
        cells = sum((values > cuts[place]).astype(jnp.uint8) for place in range(MAX_BINS - 1))
        for place in range(MAX_BINS):
            cells = jnp.where(values == points[place], MAX_BINS - place, cells)
        return jnp.where(jnp.isnan(values), N_CELLS - 1, cells)
