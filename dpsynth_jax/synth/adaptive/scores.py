"""How much measuring each table would help: the model's error in it, less the noise it would get.

A score adds |count - m| - c over a table's cells, where m and c are public and multiples of 1/16.
So float64 adds exactly, and a row moves a score by at most what it moves the counts in L1.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Float64, Int32

from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import COARSE_GROUPS, N_VIEWS, NONE
from dpsynth_jax.synth.adaptive.tables import Tables, count_tables
from dpsynth_jax.table import Table

Features = Float32[Array, "features components"]

# What a cell's noise costs, in sds. It costs less where the model expects few rows.
PAIR_NOISE_COST, TRIPLE_NOISE_COST, EMPTY_CELL = 0.36, 0.48, 0.02
SIDE = COARSE_GROUPS[0]
PAIR_VIEWS = np.array([(*views, 0) for views in itertools.product(range(N_VIEWS), repeat=2)])
TRIPLE_VIEWS = np.array(list(itertools.product(range(1, N_VIEWS), repeat=3)))


def _gain(counts: Array, model: Array, sd: Array, noise_cost: float) -> Array:
    cost = noise_cost * jnp.minimum(sd, model + EMPTY_CELL * sd)
    return abs(counts - jnp.rint(16 * model) / 16) - jnp.rint(16 * cost) / 16


def score_pairs(
    counts: Float64[Array, "features features"],
    features: Features,
    bins: Bins,
    n_rows: Array,
    sd: Array,
) -> Float64[Array, "pairs options"]:
    """For the pairs in the order of `np.triu_indices`, at each of PAIR_VIEWS."""
    layout = bins.layout
    model = jnp.matmul(features, features.T, precision="highest").astype(float)
    gains = _gain(counts, model * (n_rows / features.shape[1]), sd, PAIR_NOISE_COST)
    starts = np.unique(layout.starts)
    view = np.searchsorted(starts, np.arange(layout.n_features), side="right") - 1
    for _ in range(2):
        gains = jax.ops.segment_sum(gains, view, len(starts), indices_are_sorted=True).T
    view = np.searchsorted(starts, layout.starts)
    first, second = (column[:, None] for column in np.triu_indices(layout.n_columns, 1))
    return gains[view[first, PAIR_VIEWS[:, 0]], view[second, PAIR_VIEWS[:, 1]]]


def _merges(bins: Bins) -> Float64[Array, "columns groups side"]:
    """Whether each group of view 1 lies in each coarse group, all views end to end."""
    first = np.cumsum([0, *COARSE_GROUPS[:-1]])[:, None]
    merges = jnp.zeros((bins.layout.n_columns, sum(COARSE_GROUPS), SIDE))
    return merges.at[bins.layout.owners, first + bins.groups[1:], bins.groups[1]].set(1)


def score_triples(
    binned: Table,
    columns: Int32[Array, "triples 3"],
    used: Array,
    features: Features,
    bins: Bins,
    n_rows: Array,
    sd: Array,
) -> Float64[Array, "triples options"]:
    """For the first `used` triples, at each of TRIPLE_VIEWS. It makes one pass."""
    layout = bins.layout
    cubes = Tables(columns, jnp.ones_like(columns), jnp.full_like(columns, SIDE))
    counts = count_tables(binned, bins, cubes, used, SIDE**3).reshape(-1, SIDE, SIDE, SIDE)
    # Rows past a view's end belong to another, and the merges ignore them.
    rows = np.minimum(layout.starts[:NONE, 1:2] + np.arange(SIDE), layout.n_features - 1)
    merges, sides = _merges(bins), features[rows]
    is_group = merges.max(axis=2)[:, None] * np.repeat(np.eye(N_VIEWS - 1), COARSE_GROUPS, axis=1)

    def score(columns: Array, counts: Array) -> Array:
        first, second, third = sides[columns]
        model = jnp.einsum("abk,ck->abc", first[:, None] * second, third, precision="highest")
        both = jnp.stack([counts, model.astype(float) * (n_rows / features.shape[1])])
        for axis in range(3):
            both = jnp.einsum("na...,ga->n...g", both, merges[columns[axis]])
        gains = _gain(both[0], both[1], sd, TRIPLE_NOISE_COST)
        for axis in range(3):
            gains = jnp.einsum("a...,va->...v", gains, is_group[columns[axis]])
        return gains.ravel()

    def add(index: Array, scores: Array) -> Array:
        return scores.at[index].set(score(columns[index], counts[index]))

    return jax.lax.fori_loop(0, used, add, jnp.full((len(columns), len(TRIPLE_VIEWS)), -jnp.inf))
