"""Choose the tables that one round measures: pairs and triples, each at one of its views."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, select
from dpsynth_jax.synth.adaptive.layout import NONE, Layout
from dpsynth_jax.synth.adaptive.scores import PAIR_VIEWS, TRIPLE_VIEWS
from dpsynth_jax.synth.adaptive.tables import Tables
from dpsynth_jax.synth.adaptive.tiles import tile_count
from dpsynth_jax.synth.adaptive.views import learned_columns
from dpsynth_jax.synth.adaptive.workload import Workload


class Candidates(NamedTuple):
    """Sets of columns, each with its options of views. Only the `scores` are private."""

    columns: Int32[Array, "sets 3"]
    views: Int32[Array, "sets options 3"]
    shape: Int32[Array, "sets options 3"]
    weights: Float64[Array, " sets"]
    scores: Float64[Array, "sets options"]


def _weights(columns: Array, layout: Layout, workload: Workload) -> Float64[Array, " sets"]:
    """How much each candidate's error counts: its pairs' mean weight, or its own if listed."""
    if not workload.preferred and workload.target is None:
        return jnp.ones(len(columns))
    by_pair = jnp.asarray(workload.pair_weights(layout.n_columns))
    first, second, third = columns.T
    within = by_pair[first, second], by_pair[first, third], by_pair[second, third]
    weights = jnp.where(third == NONE, within[0], sum(within) / 3)
    own = np.array(list(workload.triple_weights().values()))
    return weights.at[layout.n_pairs + np.arange(len(own))].max(own)


def list_candidates(
    pair_scores: Array,
    triples: Int32[Array, "triples 3"],
    triple_scores: Array,
    views_learned: Array,
    layout: Layout,
    workload: Workload,
) -> Candidates:
    """Public values alone rule options out: repeats, the too large, and views yet to be learned."""
    n_options = len(TRIPLE_VIEWS)
    pairs = np.stack([*np.triu_indices(layout.n_columns, 1), np.full(layout.n_pairs, NONE)], axis=1)
    columns = jnp.concatenate([pairs.astype(np.int32), triples])
    is_triple = (np.arange(len(columns)) >= layout.n_pairs).astype(np.int32)
    options = np.stack([np.resize(PAIR_VIEWS, (n_options, 3)), TRIPLE_VIEWS]).astype(np.int32)
    views = jnp.asarray(options)[is_triple]

    is_ready = np.ones(layout.sizes.shape, bool)
    is_ready[learned_columns(layout), 2:] = False
    facts = jnp.asarray(np.stack([layout.sizes, layout.distinct, is_ready]))
    shape, is_distinct, is_ready = facts[:, columns[:, None], views]
    is_finest = views == is_triple[:, None, None]
    allowed = ((is_finest | is_distinct) & (views_learned | is_ready)).all(axis=2)
    allowed &= tile_count(shape) <= layout.table_tiles

    padding = ((0, 0), (0, n_options - len(PAIR_VIEWS)))
    scores = jnp.vstack([jnp.pad(pair_scores, padding, constant_values=-jnp.inf), triple_scores])
    weights = _weights(columns, layout, workload)
    scores = jnp.where(allowed, scores * weights[:, None], -jnp.inf)
    return Candidates(columns, views, shape, weights, scores)


def choose(
    keys: Key[Array, " turns"],
    candidates: Candidates,
    turns: Array,
    picks: int,
    cost: Cost,
    neighbours: Neighbours,
) -> tuple[Tables, Float64[Array, " tables"], Spending]:
    """The tables, and their weights, which are 0 for those not to be measured.

    Each turn makes `picks` by the exponential mechanism, on scores that one row moves by at most
    the histogram's L1 sensitivity times the largest weight. Then it rules out every candidate
    that shares two columns with a pick, since one error would otherwise win them all.
    """
    columns, views, shape, weights, scores = candidates
    sensitivity, each = neighbours.histogram.l1 * weights.max(), cost / turns.clip(min=1)

    def turn(index: Array, state: tuple) -> tuple:
        is_open, picked, _ = state
        open_scores = jnp.where(is_open[:, None], scores, -jnp.inf)
        group, option, spent = select(keys[index], open_scores, sensitivity, each, picks)
        is_real = open_scores[group, option] > -jnp.inf
        taken = jnp.where(columns[group] == NONE, NONE - 1, columns[group])
        shared = (columns[:, None, :, None] == taken[:, None, :]).sum(axis=(2, 3))
        picked = picked.at[index].set(jnp.stack([group, option, is_real], axis=1, dtype="int32"))
        return is_open & (shared < 2).all(axis=1), picked, spent.scale

    nothing = jnp.zeros((len(keys), picks, 3), jnp.int32)
    start = jnp.ones(len(columns), bool), nothing, jnp.float64(jnp.inf)
    _, picked, scale = jax.lax.fori_loop(np.int32(0), turns, turn, start)
    group, option, is_real = picked.reshape(-1, 3).T
    tables = Tables(columns[group], views[group, option], shape[group, option])
    return tables, weights[group] * is_real, Spending(cost, scale, "exponential mechanism")
