"""Tilts that lead national rows to each area's shares. All of this is post-processing.

A row's appeal to an area is the exponential of the sum of its cells' tilts, and an area takes one
of CHOICES national rows in proportion to their appeal. With many choices that is raking: every odds
ratio stays the national one, and no combination appears that the nation lacks.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Float64, Int32

from dpsynth_jax.synth.adaptive.mixture import product
from dpsynth_jax.synth.areas.cells import AreaCells

CHOICES = 8
POOL_ROWS = 2**15
# Each step reads a fresh slice of the pool, and the later steps are averaged.
STEPS, AVERAGED_STEPS = 16, 8
SLICE_WORK, MAX_SLICE, MIN_SLICE = 2**30, 2**13, 2**9
AREAS_AT_ONCE = 128
MOMENTUM, MAX_TILT, FEW_ROWS = 0.4, 4.0, 4.0


def _step_size(members: Float32[Array, "rows cells"], shares: Array) -> Array:
    """Columns that move together each answer the same gap, so their steps must be shorter."""
    scores = (members - members.mean(axis=0)) * jax.lax.rsqrt(shares + FEW_ROWS / len(members))

    def amplify(_: Array, vector: Array) -> Array:
        return (scores @ (vector / (jnp.linalg.norm(vector) + 1e-9))) @ scores / len(scores)

    start = np.random.default_rng(0).normal(size=len(shares)).astype(np.float32)
    largest = jnp.linalg.norm(jax.lax.fori_loop(0, 12, amplify, start))
    return 1.3 / largest.clip(min=1.5)


def rake(
    cells: AreaCells, shares: Float64[Array, "areas cells"], pool: Int32[Array, "columns rows"]
) -> tuple[Float32[Array, "areas cells"], Float32[Array, "areas cells"]]:
    """Each area's tilts, and the shares among the rows that they choose from a national `pool`."""
    n_cells, n_rows = cells.layout.n_bins, pool.shape[1]
    size = int(np.clip(2 ** (SLICE_WORK // shares.size).bit_length() // 2, MIN_SLICE, MAX_SLICE))
    overall = jnp.zeros(n_cells, jnp.float32).at[pool].add(1) / n_rows
    floor = np.float32(FEW_ROWS / size)

    def members_of(step: Array) -> Array:
        part = jax.lax.dynamic_slice_in_dim(pool, step * size % n_rows, size, axis=1)
        return (np.arange(n_cells) == part[cells.layout.owners].T).astype(jnp.float32)

    step_size, wanted = _step_size(members_of(jnp.int32(0)), overall), shares.astype(jnp.float32)

    def gap(reached: Array) -> Array:
        return step_size * jnp.log((wanted + floor) / (reached + floor))

    def advance(step: Array, state: tuple) -> tuple:
        tilts, velocity, sums = state
        members = members_of(step)

        def chosen_shares(tilt: Array) -> Array:
            appeal = product("c,rc->r", tilt, members).reshape(CHOICES, -1)
            return product("r,rc->c", jax.nn.softmax(appeal, axis=0).ravel(), members)

        reached = jax.lax.map(chosen_shares, tilts, batch_size=AREAS_AT_ONCE) * (CHOICES / size)
        # The slice's own surplus of a cell is chance, and is taken out.
        reached *= (overall + floor / 8) / (members.mean(axis=0) + floor / 8)
        is_late = step >= STEPS - AVERAGED_STEPS
        sums = sums[0] + is_late * tilts, sums[1] + is_late * reached
        velocity = MOMENTUM * velocity + gap(reached)
        return (tilts + velocity).clip(-MAX_TILT, MAX_TILT), velocity, sums

    zeros = jnp.zeros_like(wanted)
    start = gap(overall), gap(overall), (zeros, zeros)
    tilts, reached = jax.lax.fori_loop(np.int32(0), np.int32(STEPS), advance, start)[2]
    return tilts / AVERAGED_STEPS, cells.normalised(reached + 1e-3 * overall)
