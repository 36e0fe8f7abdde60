import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dpsynth_jax import pumba
from dpsynth_jax.pumba.batching import repeat_while
from dpsynth_jax.pumba.imputation import gibbs, impute
from dpsynth_jax.pumba.moment_support import MomentSupport
from dpsynth_jax.pumba.supports import Polytope
from dpsynth_jax.pumba.table_support import Simplex

pytestmark = pytest.mark.usefixtures("x64")

DRAWS = 1500
RNG = np.random.default_rng(0)


def moments_case():
    """Three columns with unlike bounds, and a noisy number of rows."""
    lower, upper = np.array([-1.0, 0, 0.5]), np.array([1.0, 1, 2])
    z = np.insert(RNG.uniform(lower, upper, (60, 3)), 0, 1, 1)
    rows, columns = np.triu_indices(4)
    noisy = (z.T @ z)[rows, columns]
    points = noisy + RNG.normal(0, 2.5, (30_000, 10))
    m = np.zeros((len(points), 4, 4))
    m[:, rows, columns] = m[:, columns, rows] = points
    caps = (lower + upper) * m[:, 0, 1:] - lower * upper * m[:, :1, 0]
    inside = (np.linalg.eigvalsh(m)[:, 0] > 0) & (m.diagonal(0, 1, 2)[:, 1:] <= caps).all(1)
    return (
        MomentSupport(None, lower, upper, np.zeros(3)),
        noisy,
        pumba.Gaussian(2.5),
        points[inside],
    )


def simplex_case():
    noisy = np.array([-3.0, 4, 17])
    points = RNG.dirichlet(np.ones(3), 400_000) * 20
    density = np.exp(-np.abs(points - noisy).sum(1) / 3)
    kept = points[RNG.random(len(points)) < density / density.max()]
    return Simplex(np.float64(20)), noisy, pumba.Laplace(3.0), kept


def share_case(support):
    noisy = np.array([5.0, 2])
    points = noisy + RNG.normal(0, 3, (40_000, 2))
    inside = (points[:, 0] >= 0) & (points[:, 0] <= points[:, 1])
    return support, noisy, pumba.Gaussian(3.0), points[inside]


CASES = {
    "moments": moments_case(),
    "simplex": simplex_case(),
    "polytope": share_case(Polytope(np.array([[-1.0, 1]]), np.zeros(1), np.array([1.0, 2]))),
    "region": share_case(pumba.Region(lambda t: (t[0] >= 0) & (t[0] <= t[1]), np.array([1.0, 2]))),
}


def worst_p_value(draws, reference):
    return stats.ks_2samp(np.asarray(draws).T, reference, method="asymp").pvalue.min()


@pytest.mark.parametrize("name", CASES)
def test_gibbs_and_proposals_match_plain_rejection(name):
    support, noisy, noise, reference = CASES[name]

    @jax.jit
    def both(key, support, noisy, noise):
        noise = jax.tree.map(lambda scale: jnp.full_like(noisy, scale), noise)
        return gibbs(key, noisy, noise, support, DRAWS), *support.propose(key, noisy, noise, 20_000)

    chains, proposals, accepted = both(jax.random.key(0), support, noisy[:, None], noise)
    assert worst_p_value(chains, reference) > 0.001
    assert worst_p_value(np.asarray(proposals)[:, accepted], reference) > 0.001
    untruncated = noisy + RNG.normal(0, 2.5, (DRAWS, len(noisy)))
    assert worst_p_value(untruncated.T, reference) < 1e-6


def test_draws_are_feasible_and_distinct_however_far_the_release():
    support = MomentSupport(np.float64(100), np.zeros(1), np.ones(1), np.zeros(1))
    noise = pumba.Laplace(np.ones(2))
    run = jax.jit(lambda noisy: impute(jax.random.key(0), noisy, noise, support, 200))
    needed = []
    for noisy in ([50.0, 30], [50.0, 55], [-1000.0, 1000], [1e9, -1e9]):
        (total, squares), n_gibbs = jax.device_get(run(np.array(noisy)))
        assert ((total**2 / 100 < squares) & (squares <= total)).all()
        assert len(np.unique(total)) > 190
        needed.append(n_gibbs)
    assert needed[0] == 0 < needed[1] < needed[2] == needed[3] == 200


def test_the_accelerators_loop_gives_each_lane_its_own_result():
    def double_until(limit, factor):
        step = lambda state: (state[0] * factor, state[1])  # noqa: E731
        return repeat_while(lambda state: state[0] < state[1], step, (1.0, limit), 1 / 4)[0]

    limits, factors = np.arange(0.0, 90, 10), np.arange(2.0, 11)
    expected = factors ** np.ceil(np.log(np.maximum(limits, 1)) / np.log(factors))
    np.testing.assert_allclose(jax.jit(jax.vmap(double_until))(limits, factors), expected)
