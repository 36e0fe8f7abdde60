"""Choose the tables that one round measures: pairs and triples, each at one of its views."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float64, Int32, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, select
from dpsynth_jax.synth.adaptive.layout import NONE, Layout
from dpsynth_jax.synth.adaptive.scores import PAIR_VIEWS, TRIPLE_VIEWS, Features
from dpsynth_jax.synth.adaptive.tables import Tables
from dpsynth_jax.synth.adaptive.tiles import tile_count
from dpsynth_jax.synth.adaptive.workload import EMPHASIS, Workload

PROPOSALS_PER_COLUMN = 12
MAX_TURNS = 64
# Even between independent columns, a table of n rows has this much more in it, over sqrt(n).
CHANCE_DEPENDENCE = 1.0


def turn_size(layout: Layout) -> int:
    """Tables are picked in turns of this many. A turn rules out tables that overlap its own."""
    return math.ceil(layout.picks / MAX_TURNS)


def turn_count(layout: Layout) -> int:
    return layout.picks // turn_size(layout)


def _preferred_triples(workload: Workload) -> list[tuple[tuple[int, ...], float]]:
    return [(columns, weight) for columns, weight in workload.preferred if len(columns) == 3]


def _dependence(features: Features, layout: Layout, n_rows: Array) -> Array:
    """Each pair's distance from independence in the model, and what chance would add to it."""
    by_bin = features[: layout.n_bins]
    shares = by_bin.mean(axis=1, keepdims=True)
    covariance = jnp.matmul(by_bin - shares, by_bin.T, precision="highest") / by_bin.shape[1]
    gaps = abs(covariance) + CHANCE_DEPENDENCE * jnp.sqrt(shares * shares.T / n_rows.astype("f4"))
    for _ in range(2):
        gaps = jax.ops.segment_sum(gaps, layout.owners, layout.n_columns, indices_are_sorted=True).T
    return gaps * (1 - np.eye(layout.n_columns, dtype=np.float32))


def propose_triples(
    uniforms: Float[Array, " draws"],
    features: Features,
    layout: Layout,
    workload: Workload,
    n_rows: Array,
) -> Int32[Array, "triples 3"]:
    """The workload's triples, then others drawn where the model's columns depend on each other."""
    n_columns = layout.n_columns
    listed = np.array([columns for columns, _ in _preferred_triples(workload)]).reshape(-1, 3)
    count = PROPOSALS_PER_COLUMN * n_columns
    if math.comb(n_columns, 3) <= count // 3:
        drawn = jnp.array(list(itertools.combinations(range(n_columns), 3)))
    else:
        strength = _dependence(features, layout, n_rows) * workload.pair_weights(n_columns) ** 2

        def draw(masses: Array, uniform: Array) -> Array:
            through = jnp.cumsum(masses, axis=-1)
            return (through < uniform[:, None] * through[..., -1:]).sum(axis=-1)

        first_draws, second_draws, third_draws = uniforms[: 3 * count].reshape(3, count)
        first = draw(strength.sum(axis=1), first_draws)
        second = draw(strength[first], second_draws)
        third = draw(jnp.sqrt(strength[first] * strength[second]), third_draws)
        drawn = jnp.stack([first, second, third], axis=1)
    return jnp.concatenate([listed, drawn]).astype(jnp.int32)


def _weights(columns: Array, layout: Layout, workload: Workload) -> Float64[Array, " tables"]:
    """How much each candidate's error counts: its pairs' mean weight, or its own if listed."""
    by_pair = jnp.asarray(workload.pair_weights(layout.n_columns))
    first, second, third = columns.T
    within = by_pair[first, second], by_pair[first, third], by_pair[second, third]
    weights = jnp.where(third == NONE, within[0], sum(within) / 3)
    own = np.array([1 + (EMPHASIS - 1) * weight for _, weight in _preferred_triples(workload)])
    return weights.at[layout.n_pairs + np.arange(len(own))].max(own)


def choose(
    keys: Key[Array, " turns"],
    pair_scores: Float64[Array, "pairs options"],
    triples: Int32[Array, "triples 3"],
    triple_scores: Float64[Array, "triples options"],
    turns: Array,
    cost: Cost,
    layout: Layout,
    workload: Workload,
    neighbours: Neighbours,
) -> tuple[Tables, Float64[Array, " picks"], Spending]:
    """The tables, and their weights, which are 0 for those not to be measured.

    Each turn runs the exponential mechanism on scores that one row moves by at most the
    histogram's L1 sensitivity times the largest weight. Public values alone rule tables out.
    """
    size, n_options = turn_size(layout), len(TRIPLE_VIEWS)
    pairs = np.stack([*np.triu_indices(layout.n_columns, 1), np.full(layout.n_pairs, NONE)], axis=1)
    columns = jnp.concatenate([pairs.astype(np.int32), triples])
    options = np.stack([np.resize(PAIR_VIEWS, (n_options, 3)), TRIPLE_VIEWS]).astype(np.int32)
    views = jnp.asarray(options)[(np.arange(len(columns)) >= layout.n_pairs).astype(int)]
    shape = jnp.asarray(layout.sizes)[columns[:, None], views]
    finer = jnp.asarray(layout.sizes)[columns[:, None], views - 1]
    finest = jnp.where(columns[:, None, 2:] == NONE, 0, 1)
    allowed = ((views == finest) | (shape < finer)).all(axis=2)
    allowed &= tile_count(shape) <= layout.table_tiles

    padding = ((0, 0), (0, n_options - len(PAIR_VIEWS)))
    scores = jnp.concatenate(
        [jnp.pad(pair_scores, padding, constant_values=-jnp.inf), triple_scores]
    )
    weights = _weights(columns, layout, workload)
    scores = jnp.where(allowed, scores * weights[:, None], -jnp.inf)
    sensitivity = neighbours.histogram.l1 * weights.max()

    def turn(index: Array, state: tuple) -> tuple:
        is_open, picked, _ = state
        open_scores = jnp.where(is_open[:, None], scores, -jnp.inf)
        group, option, spent = select(
            keys[index], open_scores, sensitivity, cost * (1 / turns), size
        )
        is_real = open_scores[group, option] > -jnp.inf
        taken = jnp.where(columns[group] == NONE, -2, columns[group])
        shared = (columns[:, None, :, None] == taken[:, None, :]).sum(axis=(2, 3))
        picked = picked.at[index].set(jnp.stack([group, option, is_real], axis=1, dtype="int32"))
        return is_open & (shared < 2).all(axis=1), picked, spent.scale

    start = jnp.ones(len(columns), bool), jnp.zeros((len(keys), size, 3), jnp.int32), jnp.float64(0)
    _, picked, scale = jax.lax.fori_loop(np.int32(0), turns, turn, start)
    group, option, is_real = picked.reshape(-1, 3).T
    tables = Tables(columns[group], views[group, option], shape[group, option])
    return tables, weights[group] * is_real, Spending(cost, scale, "exponential mechanism")
