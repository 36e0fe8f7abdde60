"""All that the fit reads of the rows. Everything here is private.

A selected table is a pair at any views, or a triple at view 1 or coarser. So every score and every
such table adds up cells of the pairs' counts by bin, or of a *cube*: a triple's counts at view 1.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Int64

from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import CUBE, NONE, SIDE, TILE, Layout
from dpsynth_jax.synth.adaptive.tables import Tables
from dpsynth_jax.synth.adaptive.tiles import tile_count
from dpsynth_jax.synth.columns import Columns, is_long
from dpsynth_jax.synth.tallies import Blocks, describe, tally
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import map_rows, sum_rows, take

CUBE_STRIDES = np.array([SIDE**2, SIDE, 1], np.int32)
ORDERS = np.array(list(itertools.permutations(range(3))))
# Asks for long chunks, because each one's counts fill large arrays.
CELLS_PER_ROW = 4


class Counts(NamedTuple):
    """`pairs` has each bin's own count on its diagonal.

    A narrow table's `cubes` are all counted at once. A wider one keeps its rows as `binned`.
    """

    pairs: Float64[Array, "bins bins"]
    required: Int64[Array, "tables cells"]
    cubes: Int64[Array, "triples cube"]
    binned: Table | None


class Offered(NamedTuple):
    """The counts behind one round's candidates."""

    pairs: Float64[Array, "features features"]
    triples: Int32[Array, "triples 3"]
    cubes: Int64[Array, "triples cube"]


def _list_tables(layout: Layout, required: Tables, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs, the required tables and the cubes, and where each of the three kinds ends.

    The first axes are the columns' bins, and the others their groups at view 1.
    """
    n_columns, n_bins, triples = layout.n_columns, layout.n_bins, layout.cubes
    ends = np.cumsum([n_bins**2, len(required.cells) * cells, len(triples) * CUBE])
    pairs = np.stack([*np.triu_indices(n_columns)] * 2, axis=1)[:, :3]
    strides = np.where(required.columns == NONE, 0, required.strides)
    kinds = (
        describe(pairs, [n_bins, 1, 0], layout.offsets[pairs] @ [n_bins, 1, 0]),
        describe(required.columns, strides, ends[0] + cells * np.arange(len(strides))),
        describe(
            triples + n_columns * layout.distinct[triples, 1],
            CUBE_STRIDES,
            np.arange(ends[1], ends[2], CUBE),
        ),
    )
    return np.vstack(kinds), ends


def count(table: Table, columns: Columns, bins: Bins, required: Tables) -> Counts:
    """One pass over the values, and for a wide table one more over their bins."""
    layout, finder, binned = bins.layout, columns.finder(), None
    cells = int(tile_count(required.shape).max(initial=0)) * TILE**2
    tables, ends = _list_tables(layout, required, cells)
    size, blocks = ends[2], None
    if is_long(table) and not layout.is_wide:
        blocks = Blocks(tables, layout.sizes[:NONE, :2].T.ravel())
        tables, size = blocks.tables, blocks.size
    offsets = layout.offsets[:, None]

    def find_bins(chunk: Table) -> Array:
        return take(bins.of_leaf, finder(chunk.values))

    def statistic(chunk: Table) -> Array:
        found = find_bins(chunk) if binned is None else chunk.values.astype(jnp.int32)
        codes = [found - offsets, *([bins.groups[1][found]] if len(layout.cubes) else [])]
        return tally(jnp.vstack(codes), chunk.valid, tables, np.int32(len(tables)), size)

    if layout.is_wide:
        table = binned = map_rows(lambda chunk: find_bins(chunk).astype(jnp.int16), table)
    sums = sum_rows(statistic, table, CELLS_PER_ROW)
    by_pair, by_table, by_cube = jnp.split(
        blocks.unpack(sums, ends[2]) if blocks else sums, ends[:2]
    )
    upper = by_pair.reshape(layout.n_bins, -1).astype(float)
    return Counts(
        jnp.maximum(upper, upper.T),
        by_table.reshape(len(required.cells), cells),
        by_cube.reshape(-1, CUBE),
        binned,
    )


def cubes_of(
    counts: Counts, bins: Bins, triples: Int32[Array, "triples 3"], used: Array
) -> Int64[Array, "triples cube"]:
    """At least the first `used` triples' cubes. For a wide table, any at all take a pass."""
    layout, binned = bins.layout, counts.binned
    if binned is None:
        place = np.zeros((layout.n_columns,) * 3, np.int32)
        for order in itertools.permutations(layout.cubes.T):
            place[order] = np.arange(len(layout.cubes))
        # Cubes are held with their columns in ascending order.
        turned = np.arange(CUBE, dtype=np.int32).reshape((SIDE,) * 3)
        turned = np.stack([turned.transpose(order).ravel() for order in ORDERS])
        ranks = (triples[:, :, None] > triples[:, None]).sum(axis=2)
        cells = jnp.asarray(turned)[(ranks[:, None] == ORDERS).all(axis=2).argmax(axis=1)]
        return counts.cubes[jnp.asarray(place)[*triples.T][:, None], cells]

    size = len(triples) * CUBE
    tables = describe(triples, CUBE_STRIDES, np.arange(0, size, CUBE))

    def statistic(chunk: Table) -> Array:
        return tally(bins.groups[1][chunk.values], chunk.valid, tables, used, size)

    return jax.lax.cond(
        used > 0,
        lambda: sum_rows(statistic, binned, CELLS_PER_ROW),
        lambda: jnp.zeros(size, jnp.int64),
    ).reshape(-1, CUBE)


def cells_of(
    tables: Tables, offered: Offered, bins: Bins, size: int
) -> Int64[Array, "tables size"]:
    """The tables' counts, padded with zeros. Triples must be among those `offered`."""
    cell, (_, second, third) = np.arange(size, dtype=np.int32), tables.columns.T[..., None]
    starts = jnp.asarray(bins.layout.starts)[tables.columns, tables.views]
    down, across = jnp.divmod(cell, tables.shape[:, 1:2])
    down += starts[:, :1]
    across = jnp.where(second == NONE, down, starts[:, 1:2] + across)
    is_counted = (cell < tables.cells[:, None]) & (third == NONE)
    counts = jnp.where(is_counted, offered.pairs[down, across], 0).astype(jnp.int64)
    if not len(offered.triples):
        return counts
    cubes = offered.cubes[(tables.columns[:, None] == offered.triples).all(axis=2).argmax(axis=1)]
    steps = bins.merged[tables.views - 1, tables.columns].clip(min=0) * tables.strides[..., None]
    cells = steps[:, 0, :, None, None] + steps[:, 1, None, :, None] + steps[:, 2, None, None]
    table = np.arange(len(counts))[:, None]
    return counts.at[table, cells.reshape(-1, CUBE)].add(cubes * (third != NONE), mode="drop")
