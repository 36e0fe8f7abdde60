"""The simulated designs of the PUMBA paper's experiments A and B, for `study.coverage_study`."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsynth_jax import pumba, study
from dpsynth_jax.pumba import variates
from dpsynth_jax.pumba.moment_support import triangle_positions

MEAN, VARIANCE = 1 / 3, 2 / 63
SLOPE = 0.5


class Published(NamedTuple):
    sums: Array
    n: int
    noise: pumba.Noise


def beta(key: Array, a: int, b: int, n: int) -> Array:
    """Beta draws for whole shapes, as a ratio of sums of exponentials."""
    uniforms = variates.uniform(key, (a + b, n)).astype(jnp.float32)
    first, second = (functools.reduce(jnp.multiply, part) for part in (uniforms[:a], uniforms[a:]))
    return (jnp.log(first) / jnp.log(first * second)).astype(float)


def generate_a(key: Array, n: int) -> Array:
    return beta(key, 2, 4, n)


def release_a(key: Array, x: Array, epsilon: Array) -> Published:
    noise = pumba.Laplace(1 / (epsilon * np.array([0.95, 0.05])))
    return Published(jnp.stack([x.sum(), (x**2).sum()]) + noise.sample(key, (2,)), len(x), noise)


METHODS_A = {
    "Oracle": lambda key, published: study.oracle_mean(*published, VARIANCE),
    "Plug-in": lambda key, published: study.plug_in_mean(*published),
    "PUMBA": lambda key, published: pumba.infer_mean(key, *published),
}


def generate_b(key: Array, n: int) -> tuple[Array, Array]:
    x_key, error_key = variates.split(key)
    x = variates.uniform(x_key, (n,))
    return x, 0.25 + SLOPE * x + (beta(error_key, 4, 4, n) - 0.5) / 2


def release_b(key: Array, data: tuple[Array, Array], mu_gdp: Array) -> Published:
    """The budget is Gaussian DP's mu, as in the paper; 1 is epsilon 4.89 at delta 1e-6."""
    x, y = data
    noise = pumba.Gaussian(5**0.5 / mu_gdp)
    sums = jnp.stack([each.sum() for each in (x, y, x * x, x * y, y * y)]) + noise.sample(key, (5,))
    return Published(jnp.append(len(x), sums)[triangle_positions(3)], len(x), noise)


def pumba_slope(key: Array, published: Published) -> pumba.Posterior:
    return pumba.infer_regression(key, *published).select(1)


def naive_slope(key: Array, published: Published) -> study.Limits:
    fit = study.naive_regression(published.sums, published.n)
    return study.Limits(fit.mean[1], lambda level: tuple(end[1] for end in fit.interval(level)))


def mcmc_slope(key: Array, published: Published, prior: study.Prior) -> pumba.Posterior:
    return study.augmentation_mcmc(key, *published, prior=prior).select(1)


def with_error(value: float, standard_error: float) -> str:
    return f"{value:.3f} ± {standard_error:.3f}"
