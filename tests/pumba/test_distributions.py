import jax
import mpmath
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import stats

from dpsynth_jax import pumba
from dpsynth_jax.pumba import variates

pytestmark = pytest.mark.usefixtures("x64")

INF = np.inf
ONE_SIDE = [(-1, 2), (0, INF), (3.9, 4.2), (4.1, INF), (13, 14), (40, INF), (1000, 1000.002)]
INTERVALS = np.array([(-INF, INF), (1000, INF), *ONE_SIDE, *((-b, -a) for a, b in ONE_SIDE)])
LEVELS = np.array([0.001, 0.3, 0.5, 0.999])[:, None]
LOC, SCALE = 3.0, 0.25


def laplace_mass(a, b):
    if a < 0 < b:
        return laplace_mass(a, 0) + laplace_mass(0, b)
    return abs(mpmath.exp(-abs(a)) - mpmath.exp(-abs(b))) / 2


def normal_mass(a, b):
    return mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a)


LAWS = {
    pumba.TruncatedLaplace: (laplace_mass, lambda z: mpmath.exp(-abs(z)) / 2),
    pumba.TruncatedGaussian: (normal_mass, mpmath.npdf),
}


def exact(law, values):
    """The CDF and log density at each value, to 40 digits."""
    mass, density = LAWS[law]

    def at(z, a, b):
        z, a, b = map(mpmath.mpf, (z, a, b))
        return float(mass(a, z) / mass(a, b)), float(mpmath.log(density(z) / mass(a, b) / SCALE))

    with mpmath.workdps(40):
        return np.vectorize(at)((np.asarray(values, float) - LOC) / SCALE, *INTERVALS.T)


@pytest.mark.parametrize("law", LAWS)
def test_quantiles_and_densities_match_mpmath_out_to_1000_scales(law):
    @jax.jit
    def evaluate(low, high):
        truncated = law(LOC, SCALE, low, high)
        values = truncated.icdf(LEVELS)
        return values, truncated.cdf(values), truncated.log_prob(values)

    values, cdf, log_prob = evaluate(*(LOC + SCALE * INTERVALS.T))
    true_cdf, true_log_prob = exact(law, values)
    np.testing.assert_allclose(true_cdf, np.broadcast_to(LEVELS, cdf.shape), atol=1e-8)
    np.testing.assert_allclose(cdf, true_cdf, atol=1e-8)
    np.testing.assert_allclose(log_prob, true_log_prob, atol=1e-8)


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_same_check_rejects_numpyros_own_truncated_normal():
    plain = jax.jit(
        lambda low, high: dist.TruncatedNormal(LOC, SCALE, low=low, high=high).icdf(0.5)
    )
    medians = np.nan_to_num(plain(*(LOC + SCALE * INTERVALS.T)), posinf=1e3, neginf=-1e3)
    assert np.abs(exact(pumba.TruncatedGaussian, medians)[0] - 0.5).max() > 0.4


def test_float32_samples_and_moments_far_in_the_tail():
    @jax.jit
    def summarise(key):
        law = pumba.TruncatedGaussian(np.array([0.5, -1000.0]), 1.0, low=0.0)
        return law.sample(key, (20_000,)), law.mean, law.variance

    with jax.enable_x64(False):
        draws, mean, variance = map(np.asarray, summarise(jax.random.key(0)))
    near, far = stats.truncnorm(-0.5, INF, 0.5), stats.expon(scale=1e-3)
    assert draws.dtype == np.float32
    assert stats.kstest(draws[:, 0], near.cdf).pvalue > 0.01
    assert stats.kstest(draws[:, 1], far.cdf).pvalue > 0.01
    assert stats.kstest(draws[:, 1] * 1.1, far.cdf).pvalue < 1e-6
    np.testing.assert_allclose(mean, [near.mean(), far.mean()], rtol=1e-3)
    np.testing.assert_allclose(variance, [near.var(), far.var()], rtol=1e-3)


@pytest.mark.parametrize(
    ("law", "power", "tolerance"),
    [(pumba.TruncatedDiscreteLaplace, 1, 1e-9), (pumba.TruncatedDiscreteGaussian, 2, 2e-3)],
)
def test_discrete_masses_and_samples(law, power, tolerance):
    loc, scale = np.array([[2, 0.7], [5, 3], [9, 11.3], [-1000, 1], [11_340, 11.3]]).T
    integers = np.arange(41)[:, None]
    kernel = -((np.abs(integers - loc) / scale) ** power) / power
    expected = np.exp(kernel - kernel.max(0)) / np.exp(kernel - kernel.max(0)).sum(0)

    @jax.jit
    def evaluate(key):
        truncated = law(loc, scale, 0, 40)
        return truncated.log_prob(integers), truncated.sample(key, (20_000,))

    log_prob, draws = evaluate(jax.random.key(0))
    assert np.abs(np.exp(log_prob) - expected).sum(0).max() / 2 < tolerance
    np.testing.assert_allclose(np.exp(log_prob).sum(0), 1)
    shares = (np.asarray(draws)[:, None] == integers).mean(0)
    assert np.abs(shares - expected).max() < 0.012
    assert np.abs(shares - np.roll(expected, 1, 0)).max() > 0.1


def test_nuts_runs_on_a_truncated_law_with_an_open_end():
    def model():
        numpyro.sample("count", pumba.TruncatedLaplace(-500.0, 2.0, low=0.0))

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert np.mean(mcmc.get_samples()["count"]) == pytest.approx(2.0, rel=0.15)


def test_bulk_variates_follow_their_laws():
    @jax.jit
    def draw(key):
        keys, shape = variates.split(key, 6), (100_000,)
        simple = (
            variates.uniform,
            variates.normal,
            variates.laplace,
            pumba.LaplaceSum(1.0, 3).sample,
        )
        gammas = [variates.gamma(keys[4], 0.5, shape), variates.gamma(keys[5], 1e9, shape)]
        return [each(k, shape) for each, k in zip(simple, keys, strict=False)] + gammas

    draws = np.array(draw(jax.random.key(0)))
    three_laplaces = np.random.default_rng(0).laplace(size=(3, 100_000)).sum(0)
    laws = [
        "uniform",
        "norm",
        "laplace",
        three_laplaces,
        stats.gamma(0.5).cdf,
        stats.gamma(1e9).cdf,
    ]
    for sample, law in zip(draws, laws, strict=True):
        assert stats.kstest(sample, law).pvalue > 0.001
        assert stats.kstest(sample + 0.05 * sample.std(), law).pvalue < 1e-6
    assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.015
