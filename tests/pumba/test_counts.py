import jax
import jax.numpy as jnp
import numpy as np
import pytest

from dpsynth_jax import pumba
from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import Rate

pytestmark = pytest.mark.usefixtures("x64")

KEY = jax.random.key(0)
SHARES = np.array([0.2, *[0] * 11, 0.8])


def sums_and_a_weighted_mean(p):
    return jnp.array([p[:12].sum(), p[1:12].sum(), p[:12] @ jnp.arange(12.0) / p[:12].sum(), p[12]])


def coverage(n, method):
    rng = np.random.default_rng(0)
    noisy = rng.multinomial(1000, SHARES, 400) + rng.laplace(0, 4, (2, 400, 13)).sum(0)
    noise = pumba.Laplace(4).summed(2)
    lower, upper = jax.vmap(
        lambda key, counts: pumba.infer_table(
            key, counts, n, noise, sums_and_a_weighted_mean, 200, method=method
        )
    )(jax.random.split(KEY, 400), noisy).interval()
    truth = np.array([0.2, 0, 0, 0.8])
    return np.mean((np.asarray(lower) <= truth) & (truth <= np.asarray(upper)), 0)


def test_sums_over_empty_cells_are_covered_where_the_papers_form_fails():
    assert coverage(1000, "collapsed").min() > 0.915
    assert coverage(None, "paper").max() < 0.5


def test_a_tables_own_counts_have_only_the_noise_and_stay_finite_far_outside():
    def infer(noisy):
        noise = pumba.Gaussian([[3.0], [6.0]])
        return pumba.infer_table(KEY, noisy, None, noise, units="counts", target="table")

    post = infer([[100, 200], [300, 400]])
    np.testing.assert_allclose(post.mean, [100, 200, 300, 400], atol=0.7)
    np.testing.assert_allclose(post.sd, [3, 3, 6, 6], rtol=0.08)
    np.testing.assert_allclose(post.noise_share, 1)
    far = infer([[-3000, 200], [300, 400]])
    assert far.n_gibbs == 1000
    assert 0 <= np.min(far.draws) < np.max(np.asarray(far.draws)[:, 0]) < 0.1


def test_rates_of_many_noisy_rows_keep_their_slope_where_the_papers_form_shrinks_it():
    rng = np.random.default_rng(0)
    people = rng.integers(300, 3000, 2000)
    x = rng.normal(0.3, 0.03, 2000)
    y = 0.2 + x + rng.normal(0, 0.01, 2000)
    noisy = np.column_stack([x * people, y * people, people]) + rng.normal(0, 15, (2000, 3))
    default, paper = (
        pumba.infer_rate_regression(
            KEY, noisy, pumba.Gaussian(15), Rate(1, 2), [Rate(0, 2)], method=method
        )
        for method in ("hierarchical", "paper")
    )
    assert abs(default.mean[1] - 1) < 2.5 * default.sd[1] < 0.05
    assert abs(paper.mean[1] - 1) > 5 * paper.sd[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda noise: pumba.infer_table(KEY, 5, 5, noise), "array of cells"),
        (lambda noise: pumba.infer_table(KEY, [1, 2], 0, noise), "at least 1"),
        (lambda noise: pumba.infer_table(KEY, [1, 2], 3, noise, "mean"), "function"),
        (lambda noise: pumba.infer_rate_regression(KEY, [1, 2], noise, Rate(0), []), "rows by"),
        (lambda noise: pumba.infer_rate_regression(KEY, np.eye(4), noise, Rate(4), []), "column 4"),
        (lambda noise: pumba.infer_rate_regression(KEY, np.eye(2), noise, Rate(0), []), "3 rows"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(pumba.Gaussian(1))
