"""Selection is private only if one row moves no score by more than the stated sensitivity."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth.adaptive.counts import count, cubes_of
from dpsynth_jax.synth.adaptive.mixture import Mixture
from dpsynth_jax.synth.adaptive.scores import score_pairs, score_triples
from dpsynth_jax.synth.adaptive.selection import Candidates, choose
from dpsynth_jax.synth.adaptive.tables import Tables

TRIPLES = np.array(list(itertools.combinations(range(7), 3)), np.int32)[::4]


@jax.jit
def all_scores(table, model):
    bins, n_rows = model.bins, model.columns.n_rows
    counts = count(table, model.columns, bins, Tables.finest([], bins.layout))
    mixture = Mixture(model.weights, bins.features(model.probabilities.T))
    pairs = score_pairs(bins.coarsen(bins.coarsen(counts.pairs).T), mixture, bins, n_rows, 30.0)
    cubes = cubes_of(counts, bins, jnp.array(TRIPLES), len(TRIPLES))
    triples = score_triples(cubes, jnp.array(TRIPLES), len(TRIPLES), mixture, bins, n_rows, 30.0)
    return jnp.concatenate([pairs.ravel(), triples.ravel()])


@pytest.mark.parametrize("neighbours", [Neighbours.REPLACE, Neighbours.ADD_REMOVE])
@pytest.mark.parametrize(
    "row", [[np.nan] * 7, [1e9, -5, 44, 11, 1, 1, 1], [300, 700, 0, 0, 0, 1, 1]]
)
def test_one_row_moves_a_score_by_the_sensitivity_at_most(release, neighbours, row):
    table = release.table
    place = len(release.frame) if neighbours.hides_row_count else 0
    other = dataclasses.replace(
        table, values=table.values.at[:, place].set(row), valid=table.valid.at[place].set(True)
    )
    change = all_scores(other, release.model) - all_scores(table, release.model)
    assert abs(change).max() == neighbours.histogram.l1


@pytest.mark.parametrize("relation", ["replace", "add_remove"])
def test_a_person_of_several_heavy_rows_moves_a_score_by_the_sensitivity_at_most(release, relation):
    neighbours = Neighbours(relation, rows=2, weight=5)
    table, weights = release.table, jnp.ones(len(release.table.valid), jnp.int32).at[:2].set(5)
    values = table.values.at[:, :2].set(table.values[:, :1])
    table = dataclasses.replace(table, values=values, weights=weights)
    other = dataclasses.replace(
        table,
        values=values.at[:, :2].set(np.nan),
        valid=table.valid.at[:2].set(neighbours.replaces),
    )
    change = all_scores(other, release.model) - all_scores(table, release.model)
    assert abs(change).max() == neighbours.histogram.l1


def test_picks_share_no_pair_and_the_noise_covers_the_largest_weight():
    columns = jnp.array([[0, 1, -1], [0, 1, 2], [2, 3, -1], [0, 3, -1]])
    ones, scores = jnp.ones((4, 1, 3), jnp.int32), jnp.array([[9e3], [8e3], [7e3], [-jnp.inf]])
    candidates = Candidates(columns, ones, ones, jnp.array([1, 1, 4.0, 1]), scores)
    keys = jax.random.split(jax.random.key(0), 4)
    chosen = jax.jit(choose, static_argnums=(3, 5))
    tables, weights, spent = chosen(
        keys, candidates, jnp.int32(3), 1, Cost(1.5), Neighbours.REPLACE
    )
    assert tables.columns[:2].tolist() == [[0, 1, -1], [2, 3, -1]]
    assert weights.tolist() == [1, 4, 0, 0]
    assert spent.scale == pytest.approx(2 * (2 * 4) / np.sqrt(8 * 1.5 / 3))
