import itertools

import jax
import numpy as np
import pytest

from dpsynth_jax import pumba
from dpsynth_jax.privacy import Neighbours
from dpsynth_jax.pumba.release import GRID, sum_products

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("pure", "norm"), [(True, 1), (False, 2)])
def test_no_row_moves_the_sums_past_the_sensitivity_and_some_row_reaches_it(pure, norm):
    hostile = [-np.inf, -1, -0.3, 0, 0.7, 1, 1e300, np.nan]
    rows = np.array(list(itertools.product([0, 1], hostile, hostile, hostile)))
    each = np.asarray(jax.jit(jax.vmap(lambda row: sum_products(row[None], pure)))(rows))
    moves = {Neighbours.REPLACE: each[:, None] - each, Neighbours.ADD_REMOVE: each}
    for relation, move in moves.items():
        largest = np.linalg.norm(move, norm, axis=-1).max()
        assert 0.9999 < largest / relation.weighted_products(4, GRID)[norm - 1] <= 1


def test_the_published_noise_is_the_noise_added_and_bad_rows_are_clamped_or_left_out():
    x = np.array([[2.0], [np.inf], [np.nan], [5], [-1e300]])
    y = np.array([1.0, 3, 2, np.nan, 30])
    z = np.array([[1, 2 - 5, 1 - 2], [1, 10 - 5, 3 - 2], [1, 0 - 5, 4 - 2]])
    released = jax.jit(
        jax.vmap(lambda key: pumba.release_regression(key, x, y, (0, [10, 4]), rho=500.0))
    )(jax.random.split(jax.random.key(0), 2000))
    errors = (np.asarray(released.moments) - z.T @ z) / np.asarray(released.noise.sd)
    assert np.abs(errors.mean(0)).max() < 0.08
    np.testing.assert_allclose(errors.std(0), 1, atol=0.06)
    spent = sum(float(step.cost.amount[0]) for step in released.spending.values())
    assert 499.999 < spent <= 500
