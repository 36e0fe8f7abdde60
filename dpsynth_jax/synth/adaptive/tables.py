"""Tables of up to three columns, each at some view: counting them, and measuring them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Int64, Key

from dpsynth_jax.privacy import Cost, Measurement, Neighbours, measure
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import NONE, Layout
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import histogram, map_rows, sum_rows, take

BATCH = 8
# Noise costs a large table more, so it gets more of the budget, by this power of its cells.
SIZE_POWER = 0.17


@pytree
class Tables:
    """A row is in the cell that `shape` gives, in row-major order, to its three groups.

    Its group along an axis is `Bins.groups[view, bin]`, or 0 where the column is NONE.
    """

    columns: Int32[Array, "*tables 3"]
    views: Int32[Array, "*tables 3"]
    shape: Int32[Array, "*tables 3"]

    @classmethod
    def finest(cls, listed: Sequence[tuple[int, ...]], layout: Layout) -> "Tables":
        """The listed columns at view 0, as NumPy arrays."""
        columns = np.array([(*columns, NONE, NONE)[:3] for columns in listed], np.int32)
        fields: Any = columns, np.zeros_like(columns), layout.sizes[columns, 0]
        return cls(*fields)

    @property
    def strides(self) -> Int32[Array, "*tables 3"]:
        _, second, third = jnp.moveaxis(self.shape, -1, 0)
        return jnp.stack([second * third, third, jnp.ones_like(third)], axis=-1)

    @property
    def cells(self) -> Int32[Array, "*tables"]:
        return self.shape[..., 0] * self.shape[..., 1] * self.shape[..., 2]


@pytree
class Measured:
    """Tables with their raw noisy counts, each padded with zeros. An unused one has cost 0."""

    tables: Tables
    counts: Measurement


def bin_rows(table: Table, columns: Columns, bins: Bins) -> Table:
    """The table with each value replaced by its bin, which later passes read faster."""
    finder = columns.finder()
    return map_rows(lambda chunk: take(bins.of_leaf, finder(chunk.values)).astype(jnp.int16), table)


def count_pairs(binned: Table, layout: Layout) -> Float64[Array, "bins bins"]:
    """Every pair of columns, as whole numbers. Private."""
    n_columns, n_bins = layout.n_columns, layout.n_bins
    column = np.arange(n_columns)

    def statistic(chunk: Table) -> Array:
        def add(gap: Array, counts: Array) -> Array:
            partners = chunk.values[(column + gap) % n_columns]
            cells = chunk.values.astype(jnp.int32) * n_bins + partners
            # Half way round, each pair would come up from both ends.
            counted = chunk.valid & ((2 * gap < n_columns) | (column < gap))[:, None]
            return counts.at[cells.ravel()].add(
                counted.ravel().astype(jnp.int32),
                mode="promise_in_bounds",
                wrap_negative_indices=False,
            )

        return jax.lax.fori_loop(1, n_columns // 2 + 1, add, jnp.zeros(n_bins**2, jnp.int32))

    # Long chunks, because each one's counts are a whole matrix.
    counts = sum_rows(statistic, binned, cells_per_row=4).reshape(n_bins, n_bins)
    return (counts + counts.T).astype(float)


def count_tables(
    binned: Table, bins: Bins, tables: Tables, used: Array | int, cells: int
) -> Int64[Array, "tables cells"]:
    """The first `used` tables, or a few more. Private."""
    n_tables = len(tables.columns)
    size = min(BATCH, n_tables)
    strides = jnp.where(tables.columns == NONE, 0, tables.strides)
    steps = bins.groups[tables.views] * strides[..., None]

    def statistic(chunk: Table) -> Array:
        def add(index: Array, counts: Array) -> Array:
            columns, step = (
                jax.lax.dynamic_slice_in_dim(part, index * size, size)
                for part in (tables.columns, steps)
            )
            parts = [take(step[:, axis], chunk.values[columns[:, axis]]) for axis in range(3)]
            batch = histogram(parts[0] + parts[1] + parts[2], chunk.valid, cells)
            return jax.lax.dynamic_update_slice_in_dim(counts, batch, index * size, axis=0)

        return jax.lax.fori_loop(0, -(-used // size), add, jnp.zeros((n_tables, cells), jnp.int32))

    return sum_rows(statistic, binned, cells_per_row=size)


def measure_tables(
    key: Key[Array, ""],
    counts: Int64[Array, "tables cells"],
    tables: Tables,
    weights: Float64[Array, " tables"],
    cost: Cost,
    neighbours: Neighbours,
) -> Measured:
    """Share `cost` among the tables with a weight. A row is in exactly one cell of each."""
    shares = weights * tables.cells.astype(float) ** SIZE_POWER
    noisy = measure(key, counts, neighbours.histogram, cost * (shares / shares.sum())[:, None])
    inside = np.arange(counts.shape[1]) < tables.cells[:, None]
    return Measured(tables, dataclasses.replace(noisy, value=noisy.value * inside))
