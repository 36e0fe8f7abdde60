import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from dpsynth_jax.privacy import DiscreteGaussian, DiscreteLaplace, noise, release
from dpsynth_jax.privacy.coins import ZeroRuns
from tests.privacy.laws import ACCEPT, REJECT, fit_p_value

pytestmark = pytest.mark.usefixtures("x64")
each_law = pytest.mark.parametrize("law", [DiscreteLaplace, DiscreteGaussian])
DRAWS = 200_000
SUPPORT = np.arange(-2000, 2001)
WRONG = 1.05


@jax.jit
def draw(law, key):
    return law.sample(key, (DRAWS,))


def masses(law, scale):
    reach = np.abs(SUPPORT) / scale
    weights = np.exp(-reach if law is DiscreteLaplace else -(reach**2) / 2)
    return weights / weights.sum()


def tally(draws):
    return np.bincount(np.ravel(draws) - SUPPORT[0], minlength=len(SUPPORT))


@each_law
@pytest.mark.parametrize("scale", [0.4, 1.0, 1.45, 3.7, 40.0])
def test_draws_follow_the_exact_masses(law, scale, either_key):
    counts = tally(draw(law(scale), either_key))
    assert fit_p_value(counts, masses(law, scale)) > ACCEPT
    assert fit_p_value(counts, masses(law, scale * WRONG)) < REJECT


@each_law
@pytest.mark.parametrize("scale", [1e6, 2.0**46])
def test_large_scales_keep_their_shape_and_leave_no_holes(law, scale, either_key):
    draws = np.asarray(draw(law(scale), either_key))
    # At these scales, the mass of a range of integers is the continuous law's to 1e-6.
    limit = stats.laplace if law is DiscreteLaplace else stats.norm
    edges = limit.ppf(np.linspace(0, 1, 51), scale=scale)
    counts = np.histogram(draws, edges)[0]
    assert fit_p_value(counts, np.diff(limit.cdf(edges, scale=scale))) > ACCEPT
    assert fit_p_value(counts, np.diff(limit.cdf(edges, scale=scale * WRONG))) < REJECT
    assert fit_p_value(np.bincount(draws % 64), np.ones(64)) > ACCEPT
    assert fit_p_value(np.bincount(draws // 2 * 2 % 64, minlength=64), np.ones(64)) < REJECT


@each_law
def test_cells_with_their_own_scales_are_right_and_independent(law):
    scales = np.array([0.7, 5.0])
    sample = jax.jit(jax.vmap(lambda key: law(scales).sample(key, (2,))))
    draws = np.asarray(sample(jax.random.split(jax.random.key(1), 50_000)))
    for column, scale in zip(draws.T, scales, strict=True):
        assert fit_p_value(tally(column), masses(law, scale)) > ACCEPT
        assert fit_p_value(tally(column), masses(law, scale * 1.1)) < REJECT
    assert abs(np.corrcoef(np.abs(draws.T))[0, 1]) < 0.02
    assert abs(np.corrcoef(draws.T)[0, 1]) < 0.02


@each_law
@pytest.mark.parametrize("scale", [1.0, 3.7, 40.0])
def test_stated_variance_and_tail_hold(law, scale):
    mass = masses(law, scale)
    assert law(scale).variance == pytest.approx(mass @ SUPPORT**2, rel=1e-6)
    beyond = mass[np.asarray(law(scale).tail(1e-6)) <= SUPPORT].sum()
    assert 1e-9 < beyond <= 1e-6


@each_law
@pytest.mark.parametrize("scale", [0.0, -1.0, np.nan, np.inf, 2.0**47, 2.5e-308])
def test_degenerate_scales_end_with_zeros(law, scale):
    assert not draw(law(scale), jax.random.key(0)).any()


def test_a_zero_run_carries_over_words_and_then_stays_closed():
    runs = ZeroRuns.start((3,))
    for words in ([2**31, 0, 0], [0, 1, 0], [0, 0, 2**28]):
        runs = runs.extend(jnp.array(words, jnp.uint32))
    assert runs.length.tolist() == [0, 63, 67]
    assert not runs.open.any()


def script_words(monkeypatch, module, rounds):
    """Give the module these random words, a row for each round, and return the key to start at."""

    def draw_words(key, shape):
        state = jax.random.key_data(key)
        words = jnp.array(rounds, jnp.uint32)[state[0]].reshape(-1, *[1] * (len(shape) - 1))
        return jax.random.wrap_key_data(state + 1), jnp.broadcast_to(words, shape)

    monkeypatch.setattr(module, "draw_words", draw_words)
    return jax.random.key(0)


@pytest.mark.parametrize(("depth_word", "expected"), [(0, 965), (2**31, 0)])
def test_the_sampler_reaches_a_mass_below_every_float(monkeypatch, depth_word, expected):
    # 965 has mass 1e-419. It is accepted by a uniform that is as deep, and by no shallow one.
    far = [[0, depth_word, 0, 0, 0, 0]] * 30 + [[2**26, 2**31, 0, 0, 0, 0]]
    key = script_words(monkeypatch, noise, [*far, [2**31, 2**31, 0, 0, 0, 0]])
    assert DiscreteLaplace(1.0).sample(key, (1,)).tolist() == [expected]


def test_the_gumbel_tail_is_not_cut(monkeypatch):
    key = script_words(monkeypatch, release, [[0, 0, 0]] * 40 + [[2**31, 0, 0]])
    assert release._gumbel(key, (1,))[0] == pytest.approx((40 * 32 + 1) * np.log(2))
