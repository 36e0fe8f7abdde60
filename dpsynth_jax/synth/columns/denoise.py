"""From noisy counts of one column to its distribution. All of this is post-processing."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float64, Int32

from dpsynth_jax.synth.columns.leaves import MISSING, widths_of
from dpsynth_jax.synth.columns.partition import Leaves

WINDOW = 3
CLEAR_SDS, FAINT_SDS = 3.5, 2.0
PROJECTION_STEPS = 12
MIN_VARIANCE = 1e-6


def absorb(
    parents: Leaves, starts: Array, parent: Int32[Array, " leaves"], noisy: Array, variance: Array
) -> Leaves:
    """Share each parent's count among its children, and join those that show no structure.

    A child far above its even share is a spike and keeps its count. The others divide what is
    left, evenly unless they differ by more than noise explains. Projecting onto the parent's total
    instead would move about 1.4 sd of every shared value into its empty siblings at each level.
    """
    capacity, width, sd = len(starts), widths_of(starts).astype(float), jnp.sqrt(variance)

    def over_siblings(*terms: Array) -> Array:
        return jax.ops.segment_sum(jnp.stack(terms, axis=1), parent, capacity)[parent].T

    siblings, family_sum, family_width = over_siblings(jnp.ones(capacity), noisy, width)
    earlier, fresh = 1 / parents.variance[parent], 1 / (siblings * variance)
    total_variance = 1 / (earlier + fresh)
    total = (earlier * parents.estimate[parent] + fresh * family_sum) * total_variance

    # The height at which one spike among the siblings becomes likelier than none.
    bar = sd * jnp.sqrt(2 * jnp.log(siblings * jnp.maximum(total / sd, 3)))
    is_spike = noisy - total * width / family_width.clip(min=1) > bar
    spikes, spike_sum, spike_width = over_siblings(
        is_spike * 1.0, is_spike * noisy, is_spike * width
    )
    portion = jnp.where(is_spike, 0, width / (family_width - spike_width).clip(min=1))
    left = total - spike_sum
    nothing_left = (spikes > 0) & (left < FAINT_SDS * jnp.sqrt(total_variance + spikes * variance))

    deviation = jnp.where(is_spike, 0, noisy - (family_sum - spike_sum) * portion)
    (squares,) = over_siblings(deviation**2)
    others = siblings - spikes
    is_flat = nothing_left | (squares < variance * (others + 2 * jnp.sqrt(2 * others)))
    trust = jnp.where(is_flat, 0, 1 - others * variance / squares)
    estimate = jnp.where(
        is_spike,
        noisy + jnp.where(nothing_left, left / spikes.clip(min=1), 0),
        jnp.where(nothing_left, 0, left) * portion + trust * deviation,
    )

    # Children that share out their parent's count share out its error too.
    left_variance = total_variance + jnp.where(nothing_left, 0, spikes * variance)
    error = jnp.where(is_spike, variance, trust * variance + portion * left_variance)
    error = jnp.where(is_spike & nothing_left & (spikes == 1), total_variance, error)

    is_whole = siblings == 1
    plain = is_flat & ~is_spike & ~is_whole & (width > 0)
    joins = plain & jnp.roll(plain, 1) & (parent == jnp.roll(parent, 1))
    leaf = jnp.cumsum(~joins) - 1
    terms = [
        jnp.where(is_whole, total, estimate * (width > 0)),
        jnp.where(is_whole, total_variance, error),
        plain | parents.settled[parent],
    ]
    estimate, error, settled = jax.ops.segment_sum(jnp.stack(terms, axis=1), leaf, capacity).T
    starts = jnp.full(capacity, starts[-1]).at[leaf].min(starts)
    return Leaves(starts, estimate, error.clip(min=MIN_VARIANCE), settled > 0)


def _smooth_faint(leaves: Leaves, n_present: Array) -> Array:
    """Pull counts that noise could explain toward their neighbours', and to 0 in empty regions.

    Clipping each at zero would fill the empty tails of a column with 0.4 sd of rows for each leaf.
    """
    count, width = leaves.estimate, widths_of(leaves.starts)
    is_faint = (width > 0) & (count < CLEAR_SDS * jnp.sqrt(leaves.variance))
    terms = jnp.where(is_faint, jnp.stack([count, width, leaves.variance]), 0)
    padded = jnp.pad(terms, ((0, 0), (WINDOW, WINDOW)))
    near = jnp.zeros_like(terms)
    for shift in range(2 * WINDOW + 1):
        near += padded[:, shift : shift + len(count)]
    near_count, near_width, near_variance = near
    expected = near_count.clip(min=0) * width / near_width.clip(min=1)
    trust = expected**2 / (expected**2 + 4 * leaves.variance)
    smooth = jnp.where(is_faint, expected + trust * (count - expected), count * (width > 0))

    # Regions that look empty get only what the others clearly leave unaccounted for.
    looks_empty = is_faint & (near_count < FAINT_SDS * jnp.sqrt(near_variance))
    is_kept = (width > 0) & ~looks_empty
    terms = jnp.stack([smooth * is_kept, leaves.variance * is_kept, smooth * looks_empty])
    kept, kept_variance, dropped = terms.sum(axis=1)
    unaccounted = n_present - kept - jnp.sqrt(kept_variance)
    return jnp.where(looks_empty, smooth * (unaccounted / dropped.clip(min=1)).clip(0, 1), smooth)


def clean(
    leaves: Leaves, n_rows: Array, labelled: ArrayLike, missing: Array, filled: Array
) -> Float64[Array, " leaves"]:
    """Counts that are not negative and add up to `n_rows`.

    `missing` rows stay missing and `filled` ones join the first leaf.
    """
    width = widths_of(leaves.starts)
    smooth = _smooth_faint(leaves, n_rows - leaves.estimate[MISSING].clip(min=0))
    counts = jnp.where(labelled, leaves.estimate * (width > 0), smooth)
    counts = counts.at[MISSING].set(missing).at[1].add(filled).clip(min=0)
    sd = jnp.sqrt(leaves.variance)

    def lower_level(_: int, level: Array) -> Array:
        above = counts > level * sd
        return ((counts * above).sum() - n_rows) / (sd * above).sum()

    # Any surplus is noise, so it comes off each leaf in proportion to its sd.
    level = jax.lax.fori_loop(0, PROJECTION_STEPS, lambda i, x: lower_level(i, x).clip(min=0), 0.0)
    counts = (counts - level * sd).clip(min=0)
    counts = jnp.where(counts.sum() > 0, counts, width)
    return counts * (n_rows / counts.sum())
