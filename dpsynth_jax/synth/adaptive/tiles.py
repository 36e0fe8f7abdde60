"""Measured tables as tiles of 8 x 8 cells, so that all shapes share one loop. Post-processing.

A tile's row is a pair of features and its column a third. In a mixture of products, the tile is
then one small matrix product over the components. Counts are held as shares of the rows.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import NONE, TILE
from dpsynth_jax.synth.adaptive.mixture import Mixture, product
from dpsynth_jax.synth.adaptive.tables import Measured

# No fit gets closer than this to a share, so less noise is no reason to weigh a cell more.
MIN_SD = 1e-5
# A cell far below its share under independence is probably empty, and is pulled that way. In a
# table where many clearly are, as when one column fixes the other, so is every small cell.
EMPTY_PULL, EMPTY_BELOW, SPARSE_SDS = 3.5, 0.3, 14.0


def batch_size() -> int:
    """Tiles to handle at once: a cache's worth on a CPU, enough to fill an accelerator."""
    return 8 if jax.default_backend() == "cpu" else 256


@pytree
class Tiles:
    """The first `used` tiles count.

    `cells` holds the noisy shares, their precisions (0 outside the table), and the shares below
    which they look empty. `column_precision` is the tables' total precision, by average column.
    """

    features: Int32[Array, "tiles 3 8"]
    cells: Float32[Array, "tiles 3 8 8"]
    used: Int32[Array, ""]
    column_precision: Float32[Array, ""]

    @classmethod
    def empty(cls, capacity: int) -> "Tiles":
        capacity += batch_size()
        features = jnp.zeros((capacity, 3, TILE), jnp.int32)
        cells = jnp.zeros((capacity, 3, TILE, TILE), jnp.float32)
        return cls(features, cells, jnp.int32(0), jnp.float32(0))


def tile_count(shape: Int32[Array, "*tables 3"]) -> Int32[Array, "*tables"]:
    """The longest axis runs across the tiles, and the other two down them."""
    across = shape.max(axis=-1)
    down = shape[..., 0] * shape[..., 1] * shape[..., 2] // across
    return -(-down // TILE) * -(-across // TILE)


def _looks_empty(table: Array, n_tables: int, cells: tuple[Array, Array, Array]) -> Array:
    noisy, precision, independent = cells
    signal = independent**2 * precision
    vacated = signal / (signal + 4) * (independent - 4 * noisy).clip(0, independent)
    sparsity = jax.ops.segment_sum(vacated.sum(axis=(1, 2)), table, n_tables)[table, None, None]
    return EMPTY_BELOW * independent + SPARSE_SDS * sparsity**2 * jax.lax.rsqrt(precision + 1)


def add_tiles(
    tiles: Tiles, measured: Measured, room: int, bins: Bins, shares: Array, n_rows: Array
) -> Tiles:
    """Append the measured tables, which fill at most `room` tiles. `shares` are the features'."""
    tables, noisy = measured.tables, measured.counts
    is_used = noisy.cost.amount[:, 0] > 0
    precision = jnp.where(is_used, 1 / (noisy.noise.variance[:, 0] / n_rows**2 + MIN_SD**2), 0)
    precision = precision.astype(jnp.float32)
    counts = tile_count(tables.shape) * is_used
    ends = jnp.cumsum(counts)
    starts = jnp.asarray(bins.layout.starts)[tables.columns, tables.views]
    axes = (tables.shape.argmax(axis=1)[:, None] + np.arange(1, 4)) % 3
    by_axis = jnp.stack([tables.shape, tables.strides, starts], axis=1)
    by_axis = jnp.take_along_axis(by_axis, axes[:, None], axis=2)

    def tile(index: Array) -> tuple[Array, Array, tuple[Array, Array, Array]]:
        table = jnp.minimum((ends <= index).sum(), len(ends) - 1)
        shape, strides, start = by_axis[table]
        block = jnp.divmod(index - (ends - counts)[table], -(-shape[2] // TILE))
        down, across = (TILE * part + np.arange(TILE, dtype=np.int32) for part in block)
        groups = jnp.stack([*jnp.divmod(down, shape[1]), across])
        inside = groups < shape[:, None]
        features = start[:, None] + groups * inside
        place, share = groups * inside * strides[:, None], shares[features]
        cells = (
            (noisy.value[table, (place[0] + place[1])[:, None] + place[2]] / n_rows).astype("f4"),
            precision[table] * (inside[0][:, None] & inside[2] & (index < ends[-1])),
            (share[0] * share[1])[:, None] * share[2],
        )
        return table, features, cells

    table, features, cells = jax.vmap(tile)(jnp.arange(room, dtype=np.int32))
    stacked = jnp.stack([*cells[:2], _looks_empty(table, len(ends), cells)], axis=1)
    return Tiles(
        jax.lax.dynamic_update_slice_in_dim(tiles.features, features, tiles.used, axis=0),
        jax.lax.dynamic_update_slice_in_dim(tiles.cells, stacked, tiles.used, axis=0),
        tiles.used + ends[-1],
        tiles.column_precision
        + (precision[:, None] * (tables.columns != NONE)).sum() / bins.layout.n_columns,
    )


def misfit_gradient(tiles: Tiles, model: Mixture) -> Float32[Array, "features components"]:
    """The gradient of the tables' loss by each feature, per unit of a component's weight."""
    size, (weights, features) = batch_size(), model

    def add(index: Array, gradient: Array) -> Array:
        rows, cells = (
            jax.lax.dynamic_slice_in_dim(part, index * size, size)
            for part in (tiles.features, tiles.cells)
        )
        first, second, third = (
            features.at[rows[:, axis]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for axis in range(3)
        )
        noisy, precision, looks_empty = jnp.moveaxis(cells, 1, 0)
        shares = product("tak,tbk->tab", first * second, third * weights)
        sd = jax.lax.rsqrt(precision + 1e-20)
        pull = EMPTY_PULL * (1 / (shares + sd) - 1 / (looks_empty + sd)).clip(min=0)
        residual = precision * (shares - noisy) + pull
        down = product("tab,tbk->tak", residual, third)
        across = product("tab,tak->tbk", residual, first * second)
        update = jnp.stack([down * second, down * first, across], axis=1)
        return gradient.at[rows].add(update, mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.lax.fori_loop(np.int32(0), -(-tiles.used // size), add, jnp.zeros_like(features))
