import dataclasses
import itertools

import jax
import numpy as np
import pytest

from dpsynth_jax import InputError
from dpsynth_jax.synth import adaptive

ROWS = 20_000


def sampled_bins(model, seed, sample=adaptive.sample):
    rows = sample(jax.random.key(seed), model, ROWS).values
    leaves = jax.jit(lambda columns, rows: columns.finder()(rows))(model.columns, rows)
    return np.take_along_axis(np.asarray(model.bins.of_leaf), np.asarray(leaves), 1)


def misfit(model, bins, way):
    """Pearson's statistic by cell over all marginals: 1 for independent draws from the model."""
    layout, terms = model.bins.layout, []
    sides = np.split(np.asarray(model.probabilities, float), layout.offsets[1:], axis=1)
    for columns in map(list, itertools.combinations(range(layout.n_columns), way)):
        expected = len(bins[0]) * np.asarray(model.weights, float)[:, None]
        for column in columns[:-1]:
            expected = (expected[:, :, None] * sides[column][:, None]).reshape(len(expected), -1)
        expected = (expected.T @ sides[columns[-1]]).ravel()
        shape = np.array(layout.widths)[columns]
        cells = np.ravel_multi_index(bins[columns] - layout.offsets[columns, None], shape)
        seen = np.bincount(cells, minlength=len(expected))
        assert not seen[expected == 0].any()
        terms.append(((seen - expected) ** 2)[expected > 5] / expected[expected > 5])
    return np.concatenate(terms).mean()


@pytest.mark.parametrize(("way", "limit"), [(1, 0.5), (2, 0.6), (3, 1.0)])
def test_rows_are_closer_to_the_models_marginals_than_independent_draws(release, way, limit):
    bins = sampled_bins(release.model, 0)
    assert misfit(release.model, bins, way) < limit
    resampled = bins[:, np.random.default_rng(0).integers(ROWS, size=ROWS)]
    assert misfit(release.model, resampled, way) > limit


def test_unsteered_rows_are_as_close_to_the_model_as_independent_draws(release):
    model = release.model
    tilted = model.weights * model.probabilities[:, -1]
    other = dataclasses.replace(model, weights=tilted / tilted.sum())
    bins = sampled_bins(other, 0, adaptive.sample_unsteered)
    assert misfit(other, bins, 2) < 1.1
    assert misfit(other, bins, 3) < 1.1
    assert misfit(model, bins, 2) > 2


def test_the_first_rows_are_balanced_too(release):
    assert misfit(release.model, sampled_bins(release.model, 0)[:, :4_000], 2) < 0.9


def test_components_are_drawn_by_their_weights(release):
    model = release.model
    tilted = model.weights * model.probabilities[:, -1]
    other = dataclasses.replace(model, weights=tilted / tilted.sum())
    bins = sampled_bins(other, 0)
    assert misfit(other, bins, 2) < 0.6
    assert misfit(model, bins, 2) > 2


def test_keys_give_different_rows_and_a_negative_count_is_refused(release):
    assert (sampled_bins(release.model, 0) == sampled_bins(release.model, 1)).all(0).mean() < 0.01
    with pytest.raises(InputError, match="must not be negative"):
        adaptive.sample(jax.random.key(0), release.model, -1)
