"""Tables of up to three columns, each at some view, and their measurement."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float64, Int32, Int64, Key

from dpsynth_jax.privacy import Cost, Measurement, Neighbours, measure
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.layout import NONE, Layout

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
        columns = columns.reshape(-1, 3)
        fields: Any = columns, np.zeros_like(columns), layout.sizes[columns, 0]
        return cls(*fields)

    @property
    def strides(self) -> Int32[Array, "*tables 3"]:
        second, third = self.shape[..., 1:2], self.shape[..., 2:]
        axis = np.arange(3)
        return second * third * (axis == 0) + third * (axis == 1) + (axis == 2)

    @property
    def cells(self) -> Int32[Array, "*tables"]:
        return self.shape[..., 0] * self.shape[..., 1] * self.shape[..., 2]


@pytree
class Measured:
    """Tables with their raw noisy counts, each padded with zeros. An unused one has cost 0."""

    tables: Tables
    counts: Measurement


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
