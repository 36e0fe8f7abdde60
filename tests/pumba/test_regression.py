import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from scipy import stats

from dpsynth_jax import pumba
from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import batching
from dpsynth_jax.pumba.posterior import equal_tails

pytestmark = pytest.mark.usefixtures("x64")

KEY = jax.random.key(0)
NOISE = pumba.Gaussian(1.0)
MOMENTS = np.array([[100, 50, 50], [50, 33, 29], [50, 29, 28]])


def test_with_no_noise_it_is_least_squares_with_the_larger_of_two_covariances():
    rng = np.random.default_rng(0)
    lower, upper = np.array([-5, 1000, 0, 0, -99]), np.array([20, 1010, 1e-3, 1, 99])
    x = rng.uniform(lower[:4], upper[:4], (500, 4))
    y = x @ [1, 0.01, 500, 2] + rng.normal(size=500) * (0.3 + np.abs(x[:, 0] - 7.5))
    classical, robust = (
        sm.OLS(y, sm.add_constant(x)).fit(cov_type=c) for c in ("nonrobust", "HC0")
    )
    origin = (lower + upper) / 2
    z = sm.add_constant(np.column_stack([x, y]) - origin)
    scores = z[:, :-1] * classical.resid[:, None]
    options = {"bounds": (lower, upper), "origin": origin, "residual_moments": scores.T @ scores}
    post = pumba.infer_regression(
        KEY, z.T @ z, 500, pumba.Gaussian(1e-13), variant="moments", **options
    )
    assert robust.bse[1] > 1.15 * classical.bse[1]
    np.testing.assert_allclose(post.mean, classical.params, rtol=1e-5)
    np.testing.assert_allclose(post.sd, np.maximum(classical.bse, robust.bse), rtol=1e-5)
    np.testing.assert_allclose(np.std(post.draws, 0), post.sd, rtol=0.1)
    assert np.max(post.noise_share) < 1e-6


def test_the_mean_adds_noise_and_sampling_variance_under_jit_and_vmap(monkeypatch):
    def infer(scale):
        return pumba.infer_mean(
            KEY, [3000, 19_000], 1000, pumba.Laplace([scale, 1]), (-10, 10), 4000
        )

    scales = np.array([1e-3, 50, 100])
    looped = jax.tree.map(lambda *parts: np.stack(parts), *map(infer, scales))
    noise_variance, sampling_variance = 2 * (scales[:, None] / 1000) ** 2, 10 / 999
    total = noise_variance + sampling_variance
    np.testing.assert_allclose(looped.sd**2, total, rtol=0.1)
    np.testing.assert_allclose(looped.noise_share, noise_variance / total, atol=0.04)

    # The rule for accelerators; the one for CPUs is what every study here runs on.
    monkeypatch.setattr(batching, "lanes_in_turn", lambda: False)
    monkeypatch.setattr(pumba.regression, "two_step", pumba.sampler.two_step.__wrapped__)
    np.testing.assert_allclose(jax.jit(jax.vmap(infer))(scales).draws, looped.draws, rtol=1e-9)


def test_a_users_model_by_estimator_or_by_exact_posterior():
    def estimator(count):
        share = count[0] / 10_000
        return share, share * (1 - share) / 10_000

    def posterior(count):
        return dist.Beta(count[0] + 1, 10_001 - count[0])

    def infer(target="population", **conditional):
        model = pumba.Model(
            pumba.Region(lambda t: (t[0] > 0) & (t[0] < 10_000), [1]), **conditional
        )
        return pumba.infer(KEY, [2000], pumba.Gaussian(30), model, target=target).draws[:, 0]

    both, noise_only = stats.norm(0.2, 0.005).cdf, stats.norm(0.2, 0.003).cdf
    assert stats.kstest(infer(posterior=posterior), both).pvalue > 0.01
    assert stats.kstest(infer(estimator=estimator), both).pvalue > 0.01
    own = infer("table", estimator=estimator)
    assert stats.kstest(own, noise_only).pvalue > 0.01
    assert stats.kstest(own, both).pvalue < 1e-6


@pytest.mark.parametrize(("count", "level"), [(1000, 0.95), (2, 0.5)])
def test_intervals_are_numpys_quantiles_even_far_from_zero(count, level):
    draws = np.random.default_rng(0).standard_cauchy((3, count, 2)) * [1, 1e-3] + [0, 1e6]
    expected = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    np.testing.assert_allclose(equal_tails(draws, level), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((MOMENTS[:2], 100, NOISE), {}, "square"),
        ((np.triu(MOMENTS), 100, NOISE), {}, "symmetric"),
        ((MOMENTS * np.nan, 100, NOISE), {}, "finite"),
        (("moments", 100, NOISE), {}, "numbers"),
        ((MOMENTS, 2, NOISE), {}, "at least 3"),
        ((MOMENTS, 100, 1.0), {}, "noise must be"),
        ((MOMENTS, 100, pumba.Laplace(0)), {}, "positive"),
        ((MOMENTS, 100, pumba.Laplace([1, 2])), {}, "shape"),
        ((MOMENTS, 100, pumba.Laplace([1, 2, 3])), {}, "symmetric"),
        ((MOMENTS, 100, NOISE, 1), {}, "n_draws"),
        ((MOMENTS, 100, NOISE), {"bounds": (1, 0)}, "lower bound"),
        ((MOMENTS, 100, NOISE), {"bounds": ([0, 0, 0], 1)}, "each of 2 columns"),
        ((MOMENTS, 100, NOISE), {"target": "sample"}, "'population' or 'table'"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        pumba.infer_regression(KEY, *arguments, **options)


def test_the_array_layer_refuses_32_bits():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="64 bits"):
        pumba.infer_mean(KEY, [50, 30], 100, NOISE)
