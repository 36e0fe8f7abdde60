"""Merge each column's leaves into bins, and its bins into coarser views. It is post-processing."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float64, Int32

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.layout import COARSE_GROUPS, NONE, SIDE, Layout
from dpsynth_jax.synth.columns import MISSING, Columns, partition
from dpsynth_jax.synth.columns.leaves import widths_of
from dpsynth_jax.table.driver import take

# A listed value that the column stage found empty keeps a bin, in case later counts disagree.
EMPTY_COUNT = 0.5
MISSING_PRIORITY = 4.0
EXTRA_LEAVES = 128
CUT_POWER = 0.85


@pytree
class Bins:
    """Bins are numbered through all columns, and a column may leave its last ones empty.

    `order` lists each column's leaves so that every bin is a run of them.
    `groups[view, bin]` counts from 0 within the bin's column.
    """

    layout: Layout
    order: Int32[Array, "columns leaves"]
    of_leaf: Int32[Array, "columns leaves"]
    groups: Int32[Array, "views bins"]

    @property
    def merged(self) -> Int32[Array, "views-1 columns side"]:
        """From view 1 on, the group that holds each group of view 1, or -1 past their end."""
        merged = jnp.full((len(COARSE_GROUPS), self.layout.n_columns, SIDE), -1, jnp.int32)
        return merged.at[:, self.layout.owners, self.groups[1]].set(self.groups[1:])

    def total(self, by_leaf: Float[Array, "columns leaves n"]) -> Float[Array, "bins n"]:
        return jnp.zeros((self.layout.n_bins, by_leaf.shape[-1])).at[self.of_leaf].add(by_leaf)

    def coarsen(self, by_bin: Float[Array, "bins n"]) -> Float[Array, "features n"]:
        """Add rows up into features. The constant one gets 0."""
        layout = self.layout
        view, bin_ = np.nonzero(layout.distinct[layout.owners, 1:].T)
        view += 1
        feature = layout.starts[layout.owners[bin_], view] + self.groups[view, bin_]
        extended = jnp.pad(by_bin, ((0, layout.n_features - layout.n_bins), (0, 0)))
        return extended.at[feature].add(by_bin[bin_], mode="promise_in_bounds")

    def features(self, probabilities: Float[Array, "bins n"]) -> Float[Array, "features n"]:
        return self.coarsen(probabilities).at[NONE].set(1)


def leaf_masses(columns: Columns) -> Float64[Array, "columns leaves"]:
    """The columns' counts, with a little in every listed value that they left empty."""
    domain = columns.domain
    is_listed = np.array([shape.size is not None for shape in domain.shapes])
    possible = (columns.widths == 1) & is_listed[:, None]
    possible = possible.at[:, MISSING].set(domain.flags("nullable") & domain.declared)
    return jnp.maximum(columns.counts, EMPTY_COUNT * possible)


def refine(columns: Columns) -> Columns:
    """Cut wide leaves evenly, so that a bin can end within what the column stage found flat."""
    if columns.domain.flags("labelled").all():
        return columns
    starts = jnp.pad(columns.starts, ((0, 0), (0, EXTRA_LEAVES)), mode="edge")
    counts, widths = jnp.pad(columns.counts, ((0, 0), (0, EXTRA_LEAVES))), widths_of(starts)
    wide = counts * (widths > 1)
    extra = (EXTRA_LEAVES * wide / (wide.sum(axis=1, keepdims=True) + 1)).astype(jnp.int64)
    branches = jnp.minimum(1 + extra, widths).at[:, MISSING].set(1)
    starts, parent = jax.vmap(partition.split)(starts, branches)
    portion = jnp.where(
        take(widths, parent) > 0, widths_of(starts) / take(widths, parent).clip(min=1), 1
    )
    return dataclasses.replace(columns, starts=starts, counts=take(counts, parent) * portion)


def reweigh(columns: Columns, bins: Bins, shares: Float[Array, " bins"]) -> Columns:
    """Scale each bin's leaves to the model's share, which the tables have sharpened."""
    by_leaf = jnp.stack([columns.counts, leaf_masses(columns)], axis=-1)
    totals = bins.total(by_leaf)[bins.of_leaf]
    parts = by_leaf / totals.clip(min=1e-300)
    counts = jnp.where(totals[..., 0] > 0, parts[..., 0], parts[..., 1]) * shares[bins.of_leaf]
    counts *= columns.n_rows / counts.sum(axis=1, keepdims=True)
    return dataclasses.replace(columns, counts=counts)


def _cut_times(masses: Array, priority: Array, n_cuts: int) -> Int32[Array, "columns leaves"]:
    """When a cut is made before each leaf, or `n_cuts` if never.

    Each cut adds the most to the sum of the parts' masses to CUT_POWER. That halves an even run,
    and soon sets a heavy value apart.
    """
    place = np.arange(masses.shape[1], dtype=np.int32)
    # Integers, so that an empty side is exactly empty.
    masses = jnp.ceil(masses / masses.sum(axis=1, keepdims=True) * 2**30).astype(jnp.int32)
    through = jnp.cumsum(masses, axis=1)
    before = through - masses

    def cut(time: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        times, low, high = state
        left, right = ((side).astype(jnp.float32) for side in (before - low, high - before))
        gain = priority * (left**CUT_POWER + right**CUT_POWER - (left + right) ** CUT_POWER)
        gain = jnp.where((left > 0) & (masses > 0), gain, -1)
        best = jnp.where(gain.max(axis=1) < 0, 0, gain.argmax(axis=1))[:, None]
        at = take(before, best)
        return (
            jnp.where((place == best) & (best > 0), time, times),
            jnp.where(place >= best, jnp.maximum(low, at), low),
            jnp.where(place < best, jnp.minimum(high, at), high),
        )

    zeros = jnp.zeros_like(before)
    start = zeros + n_cuts, zeros, zeros + through[:, -1:]
    return jax.lax.fori_loop(np.int32(0), np.int32(n_cuts), cut, start)[0]


def make_bins(columns: Columns, layout: Layout) -> Bins:
    """Ordered values merge with their neighbours, and categories with those about as common."""
    masses, ordered = leaf_masses(columns), columns.domain.flags("ordered")[:, None]
    # Missing cells too few to be sampled still get a bin, or they would blur a value's counts.
    masses = masses.at[:, MISSING].max(EMPTY_COUNT * columns.domain.flags("nullable"))
    place = np.arange(masses.shape[1], dtype=np.int32)
    order = jnp.broadcast_to(place, masses.shape)
    if not ordered.all():
        order = jnp.argsort(jnp.where(ordered, place, -masses), axis=1).astype(jnp.int32)
    masses = take(masses, order)
    follows_missing = ordered & (place == 1 + (masses[:, 1:] > 0).argmax(axis=1)[:, None])
    priority = jnp.where(follows_missing, np.float32(MISSING_PRIORITY), np.float32(1))
    times = _cut_times(masses, priority, max(layout.widths))

    n_cuts = layout.sizes[:NONE].T[..., None] - 1
    groups = jnp.cumsum(times < n_cuts, axis=2, dtype=jnp.int32)
    bins = groups[0] + layout.offsets[:, None]
    column = np.arange(layout.n_columns)[:, None]
    return Bins(
        layout,
        order,
        of_leaf=jnp.zeros_like(order).at[column, order].set(bins),
        groups=jnp.zeros((1 + len(COARSE_GROUPS), layout.n_bins), jnp.int32)
        .at[:, bins]
        .set(groups),
    )
