"""Coarse views of unordered categories that join those which behave alike. Post-processing.

Until the model knows how a column's categories behave, its tables use views 0 and 1 only. So
views 2 and 3 can be learned in the meantime, from the groups of view 1, and change no measurement.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Int32

from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import COARSE_GROUPS, SIDE, Layout
from dpsynth_jax.synth.adaptive.mixture import Mixture, product

# Categories are taken to differ this much in ways not yet measured, so rare ones join first.
UNSEEN_DISTANCE = 1.0
RARE_SHARE = 0.01


def learned_columns(layout: Layout) -> np.ndarray:
    return np.flatnonzero(
        np.array(layout.unordered) & (np.array(layout.widths) > COARSE_GROUPS[-1])
    )


def _join(masses: Float32[Array, " side"], inner: Array) -> Int32[Array, "joins side"]:
    """Ward's clustering. After each join, every group's cluster, numbered without gaps."""
    place = np.arange(SIDE, dtype=np.int32)

    def join(labels: Array, clusters: Array) -> tuple[Array, Array]:
        members = (labels == place[:, None]).astype(jnp.float32)
        mass = product("cg,g->c", members, masses) + 1e-9
        means = product("ag,gh,bh->ab", members, inner, members) / (mass[:, None] * mass)
        lengths = jnp.diag(means)
        distance = (lengths[:, None] + lengths - 2 * means).clip(min=0) + UNSEEN_DISTANCE
        cost = jnp.nan_to_num(distance / (1 / mass[:, None] + 1 / mass))
        best = jnp.where((place[:, None] < place) & (place < clusters), cost, jnp.inf).argmin()
        kept, gone = jnp.divmod(best.astype(jnp.int32), SIDE)
        labels = jnp.where(labels == gone, kept, labels - (labels > gone))
        return labels, labels

    return jax.lax.scan(join, jnp.asarray(place), jnp.arange(SIDE, COARSE_GROUPS[-1], -1))[1]


def learn_views(bins: Bins, mixture: Mixture) -> Bins:
    """Cluster by the chi-squared distance between the other columns' conditional distributions."""
    layout = bins.layout
    columns, owners = learned_columns(layout), layout.owners
    if not len(columns):
        return bins
    learned = np.flatnonzero(np.isin(owners, columns))
    row, group = np.searchsorted(columns, owners[learned]), bins.groups[1, learned]
    sides = jnp.zeros((len(columns), SIDE, len(mixture.weights)), jnp.float32)
    sides = sides.at[row, group].add(mixture.weighted[learned])
    spread = (mixture.probabilities - mixture.shares) * jax.lax.rsqrt(mixture.shares + RARE_SHARE)
    profiles = product("cgk,bk->cgb", sides, spread) * (owners != columns[:, None, None])
    labels = jax.vmap(_join)(sides.sum(axis=2), product("cgb,chb->cgh", profiles, profiles))

    joins = SIDE - 1 - np.array(COARSE_GROUPS[1:])[:, None]
    # Empty groups join first. The limit only guards the shapes against a model of NaNs.
    groups = jnp.minimum(labels[row, joins, group], layout.sizes[owners[learned], 2:].T - 1)
    is_coarse = layout.distinct[owners[learned], 2:].T
    groups = jnp.where(is_coarse, groups, bins.groups[2:, learned])
    return dataclasses.replace(bins, groups=bins.groups.at[2:, learned].set(groups))
