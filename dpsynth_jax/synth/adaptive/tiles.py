"""Measured tables as tiles of 8 x 8 cells, so that all shapes share one loop. Post-processing.

A tile's row is a pair of features and its column a third. In a mixture of products, the tile is
then one small matrix product over the components. Counts are held as shares of the rows.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.layout import NONE, TILE, Layout
from dpsynth_jax.synth.adaptive.tables import Measured

# No fit gets closer than this to a share, so less noise is no reason to weigh a cell more.
MIN_SD = 1e-5
# A cell far below its share under independence is likely to be empty, and is pulled that way.
EMPTY_PULL, EMPTY_BELOW = 2.0, 0.3


def batch_size() -> int:
    """Tiles to handle at once: a cache's worth on a CPU, enough to fill an accelerator."""
    return 16 if jax.default_backend() == "cpu" else 256


@pytree
class Tiles:
    """The first `used` tiles count. Cells outside their table have precision 0.

    `column_precision` adds up the tables' precisions, averaged over the columns.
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


def add_tiles(
    tiles: Tiles, measured: Measured, room: int, layout: Layout, shares: Array, n_rows: Array
) -> Tiles:
    """Append the measured tables, which fill at most `room` tiles. `shares` are the features'."""
    tables, noisy = measured.tables, measured.counts
    is_used = noisy.cost.amount[:, 0] > 0
    precision = jnp.where(is_used, 1 / (noisy.noise.variance[:, 0] / n_rows**2 + MIN_SD**2), 0)
    counts = tile_count(tables.shape) * is_used
    ends = jnp.cumsum(counts)
    starts = jnp.asarray(layout.starts)[tables.columns, tables.views]
    axes = (tables.shape.argmax(axis=1)[:, None] + np.arange(1, 4)) % 3
    axis_facts = jnp.stack([tables.shape, tables.strides, starts], axis=1)
    axis_facts = jnp.take_along_axis(axis_facts, axes[:, None], axis=2)

    def tile(index: Array) -> tuple[Array, Array]:
        table = jnp.minimum((ends <= index).sum(), len(ends) - 1)
        shape, strides, start = axis_facts[table]
        block = jnp.divmod(index - (ends - counts)[table], -(-shape[2] // TILE))
        down, across = (TILE * part + np.arange(TILE, dtype=np.int32) for part in block)
        groups = jnp.stack([*jnp.divmod(down, shape[1]), across])
        inside = groups < shape[:, None]
        groups = groups * inside
        features = start[:, None] + groups
        place, share = groups * strides[:, None], shares[features]
        cells = [
            noisy.value[table, (place[0] + place[1])[:, None] + place[2]] / n_rows,
            precision[table] * (inside[0][:, None] & inside[2] & (index < ends[-1])),
            EMPTY_BELOW * (share[0] * share[1])[:, None] * share[2],
        ]
        return features, jnp.stack(cells).astype(jnp.float32)

    fresh = jax.vmap(tile)(jnp.arange(room, dtype=np.int32))
    features, cells = (
        jax.lax.dynamic_update_slice_in_dim(old, new, tiles.used, axis=0)
        for old, new in zip((tiles.features, tiles.cells), fresh, strict=True)
    )
    added = precision @ (tables.columns != NONE).sum(axis=1) / layout.n_columns
    return dataclasses.replace(
        tiles,
        features=features,
        cells=cells,
        used=tiles.used + ends[-1],
        column_precision=tiles.column_precision + added.astype(jnp.float32),
    )


def misfit_gradient(tiles: Tiles, features: Float32[Array, "features components"]) -> Array:
    """The gradient of half the weighted squared error, times the number of components."""
    size, n_components = batch_size(), features.shape[1]

    def product(spec: str, left: Array, right: Array) -> Array:
        return jnp.einsum(spec, left, right, precision="highest")

    def add(index: Array, gradient: Array) -> Array:
        rows, cells = (
            jax.lax.dynamic_slice_in_dim(part, index * size, size)
            for part in (tiles.features, tiles.cells)
        )
        first, second, third = (
            features.at[rows[:, axis]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for axis in range(3)
        )
        target, precision, unusual = jnp.moveaxis(cells, 1, 0)
        model = product("tak,tbk->tab", first * second, third) / n_components
        sd = jax.lax.rsqrt(precision + 1e-20)
        pull = EMPTY_PULL * (1 / (model + sd) - 1 / (unusual + sd)).clip(min=0)
        residual = precision * (model - target) + pull
        down = product("tab,tbk->tak", residual, third)
        across = product("tab,tak->tbk", residual, first * second)
        update = jnp.stack([down * second, down * first, across], axis=1)
        return gradient.at[rows].add(update, mode="promise_in_bounds", wrap_negative_indices=False)

    return jax.lax.fori_loop(np.int32(0), -(-tiles.used // size), add, jnp.zeros_like(features))
