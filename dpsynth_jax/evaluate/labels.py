"""Counting labels, and merging the rare ones of a column that has too many for a metric."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int32

from dpsynth_jax.evaluate.running import fold_rows, tally
from dpsynth_jax.table import Table


def capacity(size: int) -> int:
    """Sizes rounded far up, so that few programs serve them all."""
    return max(4 ** -(-size.bit_length() // 2), 4_096)


def label_sizes(table: Table) -> np.ndarray:
    """Each column's number of labels; 0 for a numeric one."""
    return np.array([shape.size if shape.labelled else 0 for shape in table.domain.shapes])


def label_cells(values: Float64[Array, " rows"], size: Array | int) -> Int32[Array, " rows"]:
    """Missing is cell 0, and the labels follow."""
    return jnp.where(jnp.isnan(values), 0, jnp.clip(values + 1, 1, size)).astype(jnp.int32)


def count_labels(values: Array, valid: Bool[Array, " rows"], room: int) -> Int32[Array, " room"]:
    def add(counts: Array, _: Array, valid: Array, values: Array) -> Array:
        return tally(counts, label_cells(values, room - 1), valid)

    return fold_rows(add, jnp.zeros(room + 1, jnp.int32), valid, values, width=1)[:room]


def most_labels(sizes: np.ndarray, fits: Callable[[np.ndarray], bool]) -> int:
    """The highest limit on a column's labels, from 2 up, under which the sizes fit."""
    limits = range(3, sizes.max() + 1)
    return 2 + bisect.bisect(limits, False, key=lambda limit: not fits(np.minimum(sizes, limit)))


def merge_rare(tables: Sequence[Table], limits: np.ndarray | int) -> Sequence[Table]:
    """Keep each column's commonest labels over all tables, with the rest as the last that fits."""
    sizes = label_sizes(tables[0])
    kept = np.minimum(sizes, limits)
    if not (columns := np.flatnonzero(kept < sizes)).size:
        return tables
    rows = [(table.values, table.valid) for table in tables]
    merged = _merge(rows, columns, kept[columns], capacity(int(sizes.max())))
    shapes = tuple(
        dataclasses.replace(shape, size=int(size)) if size else shape
        for shape, size in zip(tables[0].domain.shapes, kept, strict=True)
    )
    return [
        Table(values, table.valid, dataclasses.replace(table.domain, shapes=shapes))
        for values, table in zip(merged, tables, strict=True)
    ]


@functools.partial(jax.jit, static_argnames="room")
def _merge(rows: list[tuple], columns: Array, kept: Array, room: int) -> list[Array]:
    def merge(place: Array, tables: list[Array]) -> list[Array]:
        index = columns[place]
        counts = sum(count_labels(values[index], valid, room) for values, valid in rows)
        order = jnp.argsort(-counts.at[0].set(-1))
        rank = jnp.zeros(room).at[order].set(jnp.minimum(jnp.arange(room), kept[place] - 1.0))
        rank = rank.at[0].set(jnp.nan)
        return [each.at[index].set(rank[label_cells(each[index], room - 1)]) for each in tables]

    return jax.lax.fori_loop(0, len(columns), merge, [values for values, _ in rows])
