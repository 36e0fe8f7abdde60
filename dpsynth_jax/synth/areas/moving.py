"""Change as little as possible of rows to give each area its shares. It is post-processing.

An ordered column keeps its rows' ranks within the area, a missing cell ranking lowest. In an
unordered one, only a category's surplus moves, to the categories that fall short.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int32

from dpsynth_jax.synth.adaptive.values import BinValues
from dpsynth_jax.synth.areas.model import Areas
from dpsynth_jax.table.driver import apart, take
from dpsynth_jax.table.lookup import bit_length

# A copied row's numbers are redrawn among the nearest 1 / STRATA of the nation's.
STRATA = 256
MASS = 2.0**40
# The rows of an area in which it takes half of its sampling error out.
BALANCED_ROWS = 64, 4_096


def look_up(table: Array, index: Array) -> Array:
    return take(table.reshape(1, -1), index.reshape(1, -1)).reshape(index.shape)


def _places(
    areas: Areas,
    values_of: BinValues,
    values: Array,
    leaves: Array,
    is_copy: Array,
    uniforms: Array,
) -> Float64[Array, "columns rows"]:
    """How far through its cell's national mass each value lies."""
    columns, bins = areas.cells.columns, areas.cells.bins
    below = values_of.quantiles.lookup.starts
    rank = jnp.argsort(bins.order, axis=1)
    masses = take(jnp.diff(below, append=below[:, -1:]), rank)
    lengths, widths = values_of.lengths[bins.of_leaf].clip(min=1), columns.widths.clip(min=1)
    lows = (take(below, rank) - values_of.lows[bins.of_leaf]) / lengths
    n_strata = 1 + STRATA * masses // masses.sum(axis=1, keepdims=True)
    strata = 1 << (bit_length((widths // n_strata) | 1) - 1)

    width = take(widths, leaves)
    offset = (columns.lattice.position(values) - take(columns.starts, leaves)).clip(0, width - 1)
    stratum = jnp.where(is_copy, take(strata, leaves), 1)
    start = offset & -stratum
    offset = start + uniforms * jnp.minimum(stratum, width - start)
    return take(lows, leaves) + offset * take(masses / lengths / widths, leaves)


def _present_shares(areas: Areas, cells: Array, area: Array, listed: Array) -> Array:
    """The shares among the rows at hand, or the expected ones where the rows are few.

    So sampling error is taken out only as far as it exceeds the privacy noise.
    """
    counts = areas.cells.tally(cells, area, listed, len(areas.sizes))
    expected_rows = jnp.nan_to_num(2 * areas.counts.noise.variance).clip(*BALANCED_ROWS)
    return areas.cells.normalised(counts + expected_rows * areas.chosen)


def move(
    areas: Areas,
    values: Float64[Array, "columns rows"],
    leaves: Int32[Array, "columns rows"],
    area: Int32[Array, " rows"],
    listed: Bool[Array, " rows"],
    is_copy: Bool[Array, " rows"],
    uniforms: Float64[Array, "columns rows"],
) -> Float64[Array, "columns rows"]:
    layout = areas.cells.layout
    values_of = BinValues.build(areas.cells.columns, areas.cells.bins)
    cells = apart(take(areas.cells.bins.of_leaf, leaves))
    place = apart(_places(areas, values_of, values, leaves, is_copy, uniforms))
    present = _present_shares(areas, cells, area, listed)

    # A ladder for each area: what leaves each cell on one side, and what arrives on the other.
    is_unordered = np.array(layout.unordered)
    kept = jnp.minimum(present, areas.shares) * is_unordered[layout.owners]
    # Whole numbers add exactly, so an empty cell gets no rung.
    leaving, arriving = (jnp.rint(MASS * (side - kept)) for side in (present, areas.shares))
    left, arrived = (jnp.pad(side, ((0, 0), (1, 0))).cumsum(axis=1) for side in (leaving, arriving))
    first = area * (layout.n_bins + 1) + layout.offsets[:, None].astype(np.int32)
    end = first + np.array(layout.widths, np.int32)[:, None]
    bottom, top = look_up(arrived, first), look_up(arrived, end)

    own, rung = area * layout.n_bins + cells, area * (layout.n_bins + 1) + cells
    height = place * MASS * look_up(present, own)
    surplus = look_up(leaving, own)
    stays = is_unordered[:, None] & ((height >= surplus) | (top <= bottom))
    by_rank = look_up(left, rung) - look_up(left, first) + height
    by_lot = height / surplus.clip(min=1) * (top - bottom)
    goal = apart(jnp.minimum(bottom + jnp.where(is_unordered[:, None], by_lot, by_rank), top - 1))

    steps = (max(layout.widths) - 1).bit_length()

    def advance(step: Array, found: Array) -> Array:
        further = jnp.minimum(found + (1 << (steps - 1 - step)), end - 1)
        return jnp.where(look_up(arrived, further) <= goal, further, found)

    found = jax.lax.fori_loop(np.int32(0), np.int32(steps), advance, first)
    low, high = look_up(arrived, found), look_up(arrived, found + 1)
    target = jnp.where(stays, cells, found - area * (layout.n_bins + 1))
    within = ((goal - low) / (high - low).clip(min=1)).clip(min=0)
    return jnp.where(stays | ~listed, values, values_of(apart(target), apart(within)))
