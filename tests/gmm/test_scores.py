"""The pass over the rows, and the arithmetic on either side of it."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from dpsynth_jax import Schema
from dpsynth_jax.privacy import Neighbours
from dpsynth_jax.synth.gmm.components import Components
from dpsynth_jax.synth.gmm.regroup import prune, split
from dpsynth_jax.synth.gmm.start import Units
from dpsynth_jax.synth.gmm.statistic import WHOLE, sum_scores
from dpsynth_jax.synth.gmm.update import maximise
from dpsynth_jax.synth.gmm.whitening import Whitener

pytestmark = pytest.mark.usefixtures("x64")
MEANS = np.array([[-2.0, 0, 1], [3, 1, -1]])
FULL = np.array([[[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]], np.eye(3) / 4 + 0.1])
WEIGHTS, LIMIT = np.array([0.7, 0.3]), 1e30
summed, maximised = jax.jit(sum_scores), jax.jit(maximise)


@dataclasses.dataclass(frozen=True)
class Model:
    """Two components on three columns, in standard units."""

    full: bool
    gaps: float

    @property
    def covariances(self):
        return FULL if self.full else FULL * np.eye(3)

    @property
    def components(self):
        shape = (2, 1, 3) if self.full else (2, 3, 1)
        blocks = FULL if self.full else FULL.diagonal(axis1=1, axis2=2)
        missing = np.full(shape, self.gaps)
        return Components(WEIGHTS, MEANS.reshape(shape), blocks.reshape(*shape, -1), missing)

    @property
    def units(self):
        fields = 0, 1, -LIMIT, LIMIT, np.nan, self.gaps, 1e-12
        return Units(*(np.full((3, 1), float(field)) for field in fields))

    def draw(self, n_rows):
        rng = np.random.default_rng(0)
        parts = zip(MEANS, self.covariances, (WEIGHTS * n_rows).round().astype(int), strict=True)
        rows = np.concatenate([rng.multivariate_normal(*part) for part in parts])
        return np.where(rng.random(rows.shape) < self.gaps, np.nan, rows)

    def table(self, rows):
        column = {"type": "real", "lower": -LIMIT, "upper": LIMIT, "nullable": self.gaps > 0}
        return Schema(dict.fromkeys("012", column)).encode(pd.DataFrame(rows))

    def sums(self, table, radius=3.0, components=None):
        components = components or self.components
        return np.asarray(summed(table, components, np.full(2, radius), self.units))


each_model = pytest.mark.parametrize(
    "model", [Model(False, 0.0), Model(False, 0.2), Model(True, 0.2)], ids=repr
)


@each_model
def test_no_row_moves_the_sums_past_the_sensitivity_and_some_row_nearly_reaches_it(model):
    hostile = [-np.inf, -40, -2, 0, 3, 3.5, 1e300, np.nan]
    table = model.table(list(itertools.product(hostile, repeat=3)))
    alone = (dataclasses.replace(table, valid=row) for row in np.eye(512, 1024, dtype=bool))
    each = np.array([model.sums(one, 1.5).ravel() for one in alone], float)
    moves = {Neighbours.REPLACE: each[:, None] - each, Neighbours.ADD_REMOVE: each}
    for neighbours, move in moves.items():
        stated = neighbours.shared_sums(each.shape[1] // 2 - 1, WHOLE)
        assert 0.99 < np.linalg.norm(move, axis=-1).max() / stated.l2 <= 1
        assert abs(move).sum(axis=-1).max() <= stated.l1
    np.testing.assert_array_equal(each.sum(axis=0), model.sums(table, 1.5).ravel())


@each_model
def test_sums_do_not_depend_on_the_order_the_padding_or_the_chunks(model):
    rows = model.draw(20_000)
    parts = np.split(np.random.default_rng(1).permutation(rows), 20)
    in_parts = sum(model.sums(model.table(part)) for part in parts)
    np.testing.assert_array_equal(in_parts, model.sums(model.table(rows)))


@each_model
@pytest.mark.parametrize("radius", [2.0, 30.0])
def test_without_noise_em_finds_the_mixture_however_much_scores_are_shortened(model, radius):
    table, truth = model.table(model.draw(60_000)), model.components
    found = dataclasses.replace(truth, means=truth.means + 0.5, covariances=3 * truth.covariances)
    for _ in range(12):
        sums = model.sums(table, radius, found) / WHOLE
        found, gain = maximised(found, sums, 1e-3, np.full(2, radius), model.units)
    assert gain < 1e-4
    np.testing.assert_allclose(found.weights, WEIGHTS, atol=0.01)
    np.testing.assert_allclose(found.means, truth.means, atol=0.03)
    np.testing.assert_allclose(found.covariances, truth.covariances, atol=0.02, rtol=0.06)
    np.testing.assert_allclose(found.missing, model.gaps, atol=0.03)


@pytest.mark.parametrize("full", [False, True])
def test_densities_with_missing_cells_are_scipys_marginal_ones(full):
    model = Model(full, 0.3)
    rows = model.draw(40)
    whitened = jax.jit(lambda c: Whitener.build(c, jnp.float64)(rows.T, jnp.ones(3, bool)))
    for row, log_joint in zip(rows, whitened(model.components).log_joint.T, strict=True):
        seen = ~np.isnan(row)
        expected = [
            stats.multivariate_normal(mean[seen], matrix[seen][:, seen]).logpdf(row[seen])
            if seen.any()
            else 0
            for mean, matrix in zip(MEANS, model.covariances, strict=True)
        ]
        np.testing.assert_allclose(log_joint - np.log(WEIGHTS), expected, atol=1e-10)
        assert seen.any() or special.logsumexp(log_joint) == pytest.approx(0)


def test_pruning_undoes_splitting_and_keeps_separate_clusters_apart():
    two = Model(True, 0.0).components
    slots = dataclasses.replace(two[np.array([0, 1, 0, 0])], weights=np.append(WEIGHTS, [0, 0]))

    @jax.jit
    def there_and_back(slots):
        four = split(slots, 4, 0.6)
        return four, prune(four, 4, 1, jnp.zeros_like, 0.004)

    four, merged = there_and_back(slots)
    assert four.alive.all()
    assert merged.alive.sum() == 2
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), merged[:2], two)


def test_a_component_whose_count_is_within_the_noise_dies():
    model = Model(False, 0.0)
    sums = np.pad([[1000.0], [20.0]], ((0, 0), (0, 6)))
    for noise_sd, alive in (1.0, [True, True]), (10.0, [True, False]):
        found, _ = maximised(model.components, sums, noise_sd, np.full(2, 3.0), model.units)
        assert found.alive.tolist() == alive
