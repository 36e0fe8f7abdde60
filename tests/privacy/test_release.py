import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpsynth_jax.privacy import Cost, Neighbours, Sensitivity, measure, select, total_cost
from dpsynth_jax.privacy.fixed_point import measure_reals
from tests.privacy.laws import ACCEPT, REJECT, fit_p_value

pytestmark = pytest.mark.usefixtures("x64")
SCORES = np.array([[0.0, 2.0], [3.0, -np.inf], [1.0, 5.0], [-2.0, 4.0]])
SECRET = np.arange(1000, 1008)
UNIT = Sensitivity(1.0, 1.0)


def plackett_luce(scale):
    """The chance of each (group, option, group, option): two runs of the exponential mechanism."""
    weights = np.exp(SCORES / scale)
    chances = np.zeros(SCORES.shape * 2)
    for first, second in itertools.permutations(range(len(SCORES)), 2):
        left = weights.sum() - weights[first].sum()
        chances[first, :, second] = np.outer(weights[first] / weights.sum(), weights[second] / left)
    return chances


# Either cost gives each of two picks an epsilon of 1.
@pytest.mark.parametrize("cost", [Cost(2.0, pure=True), Cost(2 / 8)], ids=["pure", "zcdp"])
def test_select_is_the_exponential_mechanism(cost, either_key):
    choose = jax.jit(jax.vmap(lambda key: select(key, SCORES, 1.5, cost, picks=3, used=2)[:2]))
    groups, options = map(np.asarray, choose(jax.random.split(either_key, 60_000)))
    counts = np.zeros(SCORES.shape * 2)
    np.add.at(counts, (groups[:, 0], options[:, 0], groups[:, 1], options[:, 1]), 1)
    assert (groups[:, 2] == -1).all()
    assert (options[:, 2] == -1).all()
    assert not counts[plackett_luce(3.0) == 0].any()
    assert fit_p_value(counts, plackett_luce(3.0)) > ACCEPT
    assert fit_p_value(counts, plackett_luce(3.3)) < REJECT


def test_selection_keeps_its_law_however_large_the_scores():
    scores, cost = 2.0**52 + np.array([[0.0], [1.0], [2.0]]), Cost(2.0, pure=True)
    choose = jax.jit(jax.vmap(lambda key: select(key, scores, 1.0, cost, picks=1)[0][0]))
    counts = np.bincount(choose(jax.random.split(jax.random.key(0), 60_000)))
    assert fit_p_value(counts, np.exp([0, 1, 2])) > ACCEPT


@pytest.mark.parametrize(("pure", "sd"), [(True, 40 * np.sqrt(2)), (False, np.sqrt(20))])
def test_each_table_gets_the_noise_that_its_cost_buys(pure, sd):
    cost, sums = Cost(np.array([[0.05], [0.0]]), pure), np.full((2, 50_000), 2**40)
    measured = jax.jit(measure)(jax.random.key(0), sums, Neighbours.REPLACE.histogram, cost)
    paid, unpaid = np.asarray(measured.value)
    assert np.sqrt(np.mean((paid - 2**40) ** 2)) == pytest.approx(sd, rel=0.02)
    assert not unpaid.any()


def test_statistics_of_the_wrong_type_are_refused():
    with pytest.raises(TypeError, match="integer"):
        measure(jax.random.key(0), jnp.ones(2), UNIT, Cost(1.0))
    with pytest.raises(TypeError, match="round"):
        measure_reals(jax.random.key(0), SECRET, UNIT, Cost(1.0))


def test_noise_needs_64_bits():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        measure(jax.random.key(0), jnp.ones(2, int), UNIT, Cost(1.0))


BAD = [0.0, -1.0, np.nan, np.inf, -np.inf]


@pytest.mark.parametrize(
    ("to_cost", "good", "bad"),
    [
        (lambda epsilon: total_cost(epsilon, 0, pure=True), 1.0, BAD),
        (lambda epsilon: total_cost(epsilon, 1e-6), 1.0, BAD),
        (lambda delta: total_cost(1.0, delta), 1e-6, [*BAD, 1.0, 2.0]),
        (lambda rho: total_cost(1.0, 1e-6, rho), 0.1, BAD),
    ],
    ids=["pure", "epsilon", "delta", "rho"],
)
def test_a_bad_traced_budget_releases_nothing(to_cost, good, bad):
    def release(budget, secret):
        key, cost = jax.random.key(0), to_cost(budget)
        return (
            measure(key, secret, UNIT, cost).value,
            measure_reals(key, secret * 1.0, UNIT, cost).value,
            select(key, 1e3 * secret[:, None], 1.0, cost, picks=8)[0],
        )

    run = jax.jit(jax.vmap(release, (0, None)))
    budgets = np.array([good, *bad])
    for one, other in zip(run(budgets, SECRET), run(budgets, -SECRET), strict=True):
        assert (one[0] != other[0]).all()
        np.testing.assert_array_equal(one[1:], other[1:])


@pytest.mark.parametrize("pure", [True, False])
def test_reals_land_on_a_grid_whose_rounding_is_paid_for(pure):
    # An epsilon this small makes the grid coarse enough for rounding to matter.
    cost = Cost(1e-10, True) if pure else Cost(1e-22)
    values = np.linspace(0, 0.1, 100)
    measured = jax.jit(measure_reals)(jax.random.key(0), values, UNIT, cost)
    step = float(measured.step)
    assert (np.asarray(measured.value) % step == 0).all()
    assert len(set(np.asarray(measured.value) / step % 4)) == 4

    # The worst neighbour tips all cells but one over a rounding edge, and moves the last by 1.
    moved = np.r_[np.ones(99), 1 / step]
    scale = float(measured.noise.scale)
    loss = moved.sum() / scale if pure else moved @ moved / (2 * scale**2)
    assert 0.4 * cost.amount < loss <= cost.amount
