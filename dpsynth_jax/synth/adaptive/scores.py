"""How much measuring each table would help: the model's error in it, less the noise it would get.

A score adds |count - m| - c over a table's cells, where m and c are public and multiples of 1/16.
So float64 adds exactly, and a row moves a score by at most what it moves the counts in L1.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Int64

from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import COARSE_GROUPS, N_VIEWS, NONE, SIDE
from dpsynth_jax.synth.adaptive.mixture import Mixture, product

# What a cell's noise costs, in sds. Where the model expects fewer rows than one sd it costs less,
# down to EMPTY_CELL of that.
PAIR_NOISE_COST, TRIPLE_NOISE_COST, EMPTY_CELL = 0.34, 0.41, 0.1
PAIR_VIEWS = np.array([(*views, 0) for views in itertools.product(range(N_VIEWS), repeat=2)])
TRIPLE_VIEWS = np.array(list(itertools.product(range(1, N_VIEWS), repeat=3)))


def _gain(counts: Array, model: Array, sd: Array, noise_cost: float) -> Array:
    cost = noise_cost * jnp.minimum(sd, model + EMPTY_CELL * sd)
    return abs(counts - jnp.rint(16 * model) / 16) - jnp.rint(16 * cost) / 16


def score_pairs(
    counts: Float64[Array, "features features"],
    model: Mixture,
    bins: Bins,
    n_rows: Array,
    sd: Array,
) -> Float64[Array, "pairs options"]:
    """In the order of `np.triu_indices`, at each of PAIR_VIEWS. `model` is over the features."""
    layout = bins.layout
    expected = product("ak,bk->ab", model.weighted, model.probabilities) * n_rows
    gains = _gain(counts, expected, sd, PAIR_NOISE_COST)
    starts = np.unique(layout.starts)
    view = np.searchsorted(starts, np.arange(layout.n_features), side="right") - 1
    for _ in range(2):
        gains = jax.ops.segment_sum(gains, view, len(starts), indices_are_sorted=True).T
    view = np.searchsorted(starts, layout.starts)
    first, second = (column[:, None] for column in np.triu_indices(layout.n_columns, 1))
    return gains[view[first, PAIR_VIEWS[:, 0]], view[second, PAIR_VIEWS[:, 1]]]


def _merges(bins: Bins) -> Float64[Array, "columns groups side"]:
    """Whether each group of view 1 lies in each coarse group, all views end to end."""
    view = np.repeat(np.arange(N_VIEWS - 1), COARSE_GROUPS)
    group = np.concatenate([np.arange(size) for size in COARSE_GROUPS])
    return (bins.merged[view].swapaxes(0, 1) == group[:, None]).astype(float)


def score_triples(
    cubes: Int64[Array, "triples cube"],
    triples: Int32[Array, "triples 3"],
    used: Array,
    model: Mixture,
    bins: Bins,
    n_rows: Array,
    sd: Array,
) -> Float64[Array, "triples options"]:
    """For the first `used` triples, at each of TRIPLE_VIEWS."""
    layout = bins.layout
    # Rows past a view's end belong to another, and the merges ignore them.
    rows = np.minimum(layout.starts[:NONE, 1:2] + np.arange(SIDE), layout.n_features - 1)
    merges, sides = _merges(bins), model.probabilities[rows]
    in_view = np.repeat(np.eye(N_VIEWS - 1), COARSE_GROUPS, axis=1)
    is_group = merges.max(axis=2)[:, None] * in_view

    def add(index: Array, scores: Array) -> Array:
        first, second, third = sides[triples[index]]
        expected = product("abk,ck->abc", first[:, None] * second, third * model.weights) * n_rows
        both = jnp.stack([cubes[index].reshape(expected.shape), expected])
        for merge in merges[triples[index]]:
            both = product("na...,ga->n...g", both, merge)
        gains = _gain(both[0], both[1], sd, TRIPLE_NOISE_COST)
        for members in is_group[triples[index]]:
            gains = product("a...,va->...v", gains, members)
        return scores.at[index].set(gains.ravel())

    return jax.lax.fori_loop(0, used, add, jnp.full((len(triples), len(TRIPLE_VIEWS)), -jnp.inf))
