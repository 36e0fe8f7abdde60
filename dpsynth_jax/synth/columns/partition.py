"""Where to cut one column. Every input is public or noised, so all of this is post-processing."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int32, Int64

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns.leaves import widths_of

MIN_CELLS, MAX_CELLS = 8, 256
# First cells are even within this share of the largest bound from zero, and geometric beyond it.
LINEAR_ZONE = 1 / 32
# A leaf is split if it holds this share of the rows, or stands this far above a neighbour.
HEAVY_SHARE, EXCESS_SHARE = 0.025, 0.001
NARROW = 64
BRANCHES, FIRST_SPIKE_BRANCHES, SPIKE_BRANCHES = 16, 32, 128


@pytree
class Leaves:
    """Noisy counts on a partition. A leaf that was found to be flat is `settled`."""

    starts: Int64[Array, " leaves"]
    estimate: Float64[Array, " leaves"]
    variance: Float64[Array, " leaves"]
    settled: Bool[Array, " leaves"]


def cells_for(signal_to_noise: Array) -> Array:
    """How many first cells balance the error of binning against that of noise."""
    return jnp.clip(2.5 * jnp.sqrt(jnp.maximum(signal_to_noise, 0)), MIN_CELLS, MAX_CELLS)


def even_cells(first: Array, last: Array, n_cells: Array, capacity: int) -> Array:
    """Cells of equal width, to within one position; single positions where there are too few."""
    size = last - first + 1
    n_cells = jnp.minimum(n_cells, size)
    index = jnp.clip(jnp.arange(capacity) - 1, 0, n_cells)
    return first + index * (size // n_cells) + index * (size % n_cells) // n_cells


def graded_cells(first: Array, last: Array, n_cells: Array, capacity: int) -> Array:
    """Cells that narrow toward zero, where skewed columns have their mass.

    Zero and the two bounds, on which clamped and top-coded values pile up, get cells of their own.
    """
    end = last + 1
    knee = LINEAR_ZONE * jnp.maximum(abs(first), abs(end))
    low, high = jnp.arcsinh(first / knee), jnp.arcsinh(end / knee)
    share = jnp.arange(1, min(MAX_CELLS, capacity - 6)) / jnp.rint(n_cells)
    cuts = jnp.rint(knee * jnp.sinh(low + (high - low) * share.clip(max=1))).astype(jnp.int64)
    atoms = jnp.stack([first, first + 1, jnp.int64(0), jnp.int64(1), last])
    cuts = jnp.sort(jnp.concatenate([atoms, jnp.where(share < 1, cuts, end)]).clip(first, end))
    is_new = jnp.diff(cuts, prepend=first - 1) > 0
    return jnp.full(capacity, end).at[0].set(first).at[jnp.cumsum(is_new)].set(cuts, mode="drop")


def choose_branches(leaves: Leaves, n_rows: Array, is_first: Array) -> Int64[Array, " leaves"]:
    """The number of children for each leaf: 0 if unused, 1 to leave it whole."""
    width, count, sd = widths_of(leaves.starts), leaves.estimate, jnp.sqrt(leaves.variance)
    # What each leaf would hold at the density of the one before it and the one after it. A much
    # narrower neighbour says little: noise swamps its density, or it is a spike itself.
    sides = np.clip(np.arange(len(width)) + np.array([[-1], [1]]), 0, len(width) - 1)
    beside = count[sides].clip(min=0) * width / width[sides].clip(min=1)
    informs = width[sides] > width // NARROW
    lower, higher = (
        jnp.minimum(*jnp.where(informs, beside, jnp.inf)),
        jnp.maximum(*(informs * beside)),
    )
    uneven = count - jnp.where(lower < jnp.inf, lower, 0) > jnp.maximum(
        3 * sd, EXCESS_SHARE * n_rows
    )
    wanted = (count > 4 * sd) & (uneven | (count > HEAVY_SHARE * n_rows))
    wanted &= (width > 1) & ~leaves.settled

    # A lone spike is probably one shared value, which many children pin down in few passes.
    is_spike = count > 2 * higher
    wide = jnp.where(is_first, FIRST_SPIKE_BRANCHES, SPIKE_BRANCHES)
    branches = jnp.where(is_spike, wide, BRANCHES)
    branches = jnp.where(width <= 2 * branches, width, branches)
    used = (width > 0).at[0].set(True)
    room = (len(width) - 1 - used.sum()) // jnp.maximum(wanted.sum(), 1)
    return jnp.where(wanted, jnp.minimum(branches, 1 + room), used)


def split(
    starts: Array, branches: Array
) -> tuple[Int64[Array, " leaves"], Int32[Array, " leaves"]]:
    """The children's starts, and each one's parent. Unused children belong to the last leaf."""
    capacity = len(starts)
    ends = jnp.cumsum(branches)
    parent = jnp.cumsum(jnp.zeros(capacity, jnp.int32).at[ends].add(1, mode="drop"))
    parent = jnp.minimum(parent, capacity - 1)
    rank = jnp.arange(capacity) - (ends - branches)[parent]
    width, n_children = widths_of(starts)[parent], branches[parent].clip(min=1)
    offset = rank * (width // n_children) + jnp.minimum(rank, width % n_children)
    return starts[parent] + offset, parent
