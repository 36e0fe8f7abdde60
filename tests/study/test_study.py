import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks import pumba_designs as designs
from dpsynth_jax import pumba, study
from dpsynth_jax.errors import InputError


def generate(key, n):
    return jax.random.normal(key, (n,))


def release(key, x, epsilon):
    return x.mean() + jax.random.normal(key) / epsilon, len(x), epsilon


def honest(key, published):
    mean, n, epsilon = published
    return study.Limits.normal(mean, jnp.sqrt(1 / n + epsilon**-2))


def flawed(key, published):
    mean, n, _ = published
    return study.Limits.normal(jnp.where(jax.random.uniform(key) < 0.1, jnp.nan, mean + 1), n**-0.5)


METHODS = {"honest": honest, "flawed": flawed}


def test_figures_match_theory_whatever_the_batches():
    grid = {"n": 100, "epsilon": [1, 10], "runs": 3001}
    found = study.coverage_study(0, generate, release, METHODS, 0.0, **grid)
    right, wrong = (found[found.method == name] for name in METHODS)
    assert right.epsilon.tolist() == [1, 10]
    assert (abs(right.coverage - 0.95) < 3 * right.coverage_se).all()
    np.testing.assert_allclose(right.coverage_se, 0.004, rtol=0.15)
    np.testing.assert_allclose(right.type_1_error, 1 - right.coverage)
    np.testing.assert_allclose(right.width, 3.92 * np.sqrt([1.01, 0.02]), rtol=1e-3)
    assert right.power.isna().all()
    assert (abs(wrong.bias - 1) < 3 * wrong.bias_se).all()
    assert (wrong.coverage < 0.15).all()
    assert wrong.failures.between(250, 350).all()

    squeezed = study.coverage_study(0, generate, release, METHODS, 0.0, memory=4000, **grid)
    pd.testing.assert_frame_equal(squeezed, found)


def test_every_device_takes_a_share_of_the_runs():
    script = """
import jax
from dpsynth_jax import study
own = lambda key, x: study.Limits.normal(jax.lax.axis_index("runs") + 0 * x, 1.0)
found = study.coverage_study(0, lambda k, n: jax.random.normal(k), lambda k, x, e: x, {"m": own},
                             lambda x: 0.0, n=1, runs=300, progress=True)
print(found.bias.item())
"""
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | flags, capture_output=True, text=True
    )
    assert done.stdout.strip() == "1.0", done.stderr
    assert "100%" in done.stderr


def test_experiment_b_covers_where_the_naive_fit_does_not():
    methods = {"PUMBA": designs.pumba_slope, "Naive": designs.naive_slope}
    design = designs.generate_b, designs.release_b, methods, designs.SLOPE
    found = study.coverage_study(0, *design, n=1000, runs=2000).set_index("method")
    assert found.coverage.tolist() == pytest.approx([0.956, 0.390], abs=0.025)
    assert found.width["PUMBA"] == pytest.approx(0.131, abs=0.002)


@pytest.mark.usefixtures("x64")
def test_the_oracles_limits_are_quantiles_of_normal_plus_laplace():
    def limits(sums):
        noise = pumba.Laplace(30.0)
        fits = study.oracle_mean(sums, 100, noise, 4.0), study.plug_in_mean(sums, 100, noise)
        return [fit.interval(0.9) for fit in fits]

    (lower, upper), plug_in = jax.device_get(jax.jit(limits)(np.array([100.0, 50])))
    inside = stats.laplace(1, 0.3).expect(
        lambda m: np.diff(stats.norm.cdf([lower, upper], m, 0.2))[0]
    )
    assert inside == pytest.approx(0.9, abs=1e-6)
    assert plug_in == pytest.approx(stats.laplace(1, 0.3).interval(0.9))


@pytest.mark.usefixtures("x64")
def test_the_mcmc_finds_the_slope_unless_its_prior_drags_it_away():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    z = np.column_stack([x**0, x, 0.25 + 0.5 * x + rng.normal(0, 0.08, 300)])
    weak, unit = (
        np.asarray(
            study.augmentation_mcmc(
                jax.random.key(0), z.T @ z, 300, pumba.Gaussian(2.0), prior=prior
            ).draws
        )[:, 1].mean()
        for prior in (study.WEAK_PRIOR, study.UNIT_PRIOR)
    )
    # Half a posterior sd of the confidential table's own slope, and a whole one below it.
    own = np.polyfit(x, z[:, 2], 1)[0]
    assert abs(weak - own) < 0.05
    assert unit < own - 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": 2.5}, "whole numbers"),
        ({"epsilon": [1, 0]}, "positive"),
        ({"methods": [honest]}, "dict of methods"),
        ({"methods": {"bare": lambda key, published: published[0]}}, "must return"),
        ({"truth": [0, 0]}, "truth has 2"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        study.coverage_study(
            0, generate, release, **{"methods": METHODS, "truth": 0, "n": 5} | changes
        )
