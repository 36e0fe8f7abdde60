"""Count many small tables over the same coded rows. Everything counted here is private.

A row costs one addition for each table. So in a long table, they are packed into far fewer *blocks*
of several axes each, and are added up from those afterwards.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Int32, Int64

BLOCK_CELLS = 2**14
UNCHECKED: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def describe(axes: Any, strides: Any, firsts: Any) -> Any:
    """For each table its axes, their strides, and the place of its first cell, in one row."""
    xp = np if isinstance(axes, np.ndarray) else jnp
    parts = axes, xp.broadcast_to(strides, axes.shape), firsts[:, None]
    return xp.concatenate(parts, axis=1, dtype=np.int32)


def tally(
    codes: Int[Array, "axes rows"], valid: Bool[Array, " rows"], tables: Any, used: Any, size: int
) -> Int32[Array, " size"]:
    """Count each row in one cell of each of the first `used` tables."""
    way, ones = tables.shape[1] // 2, valid.astype(jnp.int32)

    def add(index: Array, counts: Array) -> Array:
        table = jnp.asarray(tables)[index]
        cells = table[-1] + sum(codes[table[axis]] * table[way + axis] for axis in range(way))
        return counts.at[cells].add(ones, **UNCHECKED)

    return jax.lax.fori_loop(np.int32(0), used, add, jnp.zeros(size, jnp.int32))


def _cover(holds: np.ndarray, sizes: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Blocks' axes, and each table's block. `holds` marks each table's axes.

    A block starts as the largest table left, and takes the axes that cover most for their size.
    """
    blocks: list[np.ndarray] = []
    home, bits = np.full(len(holds), -1), np.log2(sizes.clip(min=1.01))
    while (left := home < 0).any():
        block = holds[np.argmax(np.where(left, holds @ bits, -1))].copy()
        while True:
            lacking = holds[left] & ~block
            gains = lacking[lacking.sum(axis=1) == 1].sum(axis=0) / bits
            gains[sizes[block].prod() * sizes > BLOCK_CELLS] = 0
            if not gains.any():
                break
            block[gains.argmax()] = True
        home[left & ~(holds & ~block).any(axis=1)] = len(blocks)
        blocks.append(np.flatnonzero(block))
    return blocks, home


class Blocks:
    """The blocks for `tables`, where axis i has `sizes[i]` codes."""

    def __init__(self, tables: np.ndarray, sizes: np.ndarray) -> None:
        axes, strides = tables[:, :3], tables[:, 3:6]
        holds = ((axes[..., None] == np.arange(len(sizes))) & (strides[..., None] > 0)).any(axis=1)
        blocks, home = _cover(holds, sizes)
        cells = np.array([math.prod(sizes[block]) for block in blocks])
        steps = np.zeros((len(blocks), len(sizes)), int)
        for step, block in zip(steps, blocks, strict=True):
            step[block] = sizes[block].cumprod() // sizes[block]
        held = np.argsort(steps == 0, axis=1)[:, : max(map(len, blocks))]
        firsts = cells.cumsum() - cells

        self.size = int(cells.sum())
        self.tables = describe(held, np.take_along_axis(steps, held, 1), firsts)
        # A table that is larger than BLOCK_CELLS is read back in several pieces.
        table, piece = np.nonzero(np.arange(0, cells.max(), BLOCK_CELLS) < cells[home, None])
        source = steps[home[:, None], axes].clip(min=1), sizes[axes], strides
        places = firsts[home[table]], piece * BLOCK_CELLS, cells[home[table]], tables[table, -1]
        self._axes = np.stack(source, axis=2, dtype=np.int32)[table]
        self._places = np.stack(places, axis=1, dtype=np.int32)

    def unpack(self, counts: Int64[Array, " cells"], size: int) -> Int64[Array, " size"]:
        """What `tally` would give for the tables, from what it gave for the blocks."""
        counts = jnp.pad(counts, (0, BLOCK_CELLS))

        def add(sums: Array, piece: tuple) -> tuple[Array, None]:
            axes, (source, start, end, first) = piece
            cell = start + jnp.arange(BLOCK_CELLS, dtype=jnp.int32)
            parts = (jax.lax.rem(jax.lax.div(cell, step), n) * stride for step, n, stride in axes)
            block = jax.lax.dynamic_slice_in_dim(counts, source + start, BLOCK_CELLS)
            return sums.at[first + sum(parts)].add(block * (cell < end), **UNCHECKED), None

        return jax.lax.scan(add, jnp.zeros(size, jnp.int64), (self._axes, self._places))[0]
