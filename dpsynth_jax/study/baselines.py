"""The paper's simple comparisons. Their arguments are those of the `pumba` function they rival."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy import special
from jaxtyping import Array, ArrayLike

from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import Gaussian, Laplace, Noise, checks
from dpsynth_jax.pumba.posterior import normal_interval

BISECTIONS = 60


class Limits(NamedTuple):
    """A method's result without draws: an estimate, and its interval as a function of the level."""

    mean: Array
    interval: Callable[[float], tuple[Array, Array]]

    @classmethod
    def normal(cls, mean: Array, sd: Array) -> "Limits":
        return cls(mean, lambda level: normal_interval(mean, sd, level))


def oracle_mean(noisy_sums: Any, n: ArrayLike, noise: Noise, variance: ArrayLike) -> Limits:
    """Limits from the law of sampling error plus noise, for one who knows the data's variance."""
    sums = checks.as_floats("noisy_sums", noisy_sums)
    noise = checks.require_positive(checks.as_noise(noise, (2,)))[0]
    mean, sampling_variance = sums[0] / n, jnp.divide(variance, n)
    if isinstance(noise, Gaussian):
        return Limits.normal(mean, jnp.sqrt(sampling_variance + noise.variance / jnp.square(n)))
    if not isinstance(noise, Laplace):
        raise InputError("The oracle and plug-in intervals need Laplace or Gaussian noise.")

    def interval(level: float) -> tuple[Array, Array]:
        scale = jnp.divide(noise.scale, n)
        half_width = scale * _normal_laplace_quantile(jnp.sqrt(sampling_variance) / scale, level)
        return mean - half_width, mean + half_width

    return Limits(mean, interval)


def plug_in_mean(noisy_sums: Any, n: ArrayLike, noise: Noise) -> Limits:
    """The oracle's limits, with the variance that the noisy sums suggest."""
    mean, square = checks.as_floats("noisy_sums", noisy_sums) / n
    return oracle_mean(noisy_sums, n, noise, jnp.maximum(square - mean**2, 0))


def _normal_laplace_quantile(sd: Array, level: float) -> Array:
    """The half-width that holds `level` of Normal(0, sd) + Laplace(0, 1)."""
    sd = jnp.clip(sd, 1e-9, None)

    def beyond(x: Array) -> Array:
        def tilted(x: Array) -> Array:
            return jnp.exp(sd**2 / 2 - x + special.log_ndtr(x / sd - sd))

        # The Laplace term no longer matters where these exponents lose their digits.
        return 2 * special.ndtr(-x / sd) + jnp.where(sd < 1e3, tilted(x) - tilted(-x), 0)

    def halve(step: Array, low: Array) -> Array:
        trial = low + 40 * (1 + sd) * 0.5**step
        return jnp.where(beyond(trial) > 1 - level, trial, low)

    return lax.fori_loop(0, BISECTIONS, halve, jnp.zeros_like(sd))


def naive_regression(noisy_moments: Any, n: ArrayLike) -> Limits:
    """Least squares as if the moments were exact. A variance that comes out negative is zero."""
    moments = checks.as_floats("noisy_moments", noisy_moments).at[0, 0].set(n)
    inverse = jnp.linalg.inv(moments[:-1, :-1])
    estimate = (inverse * moments[:-1, -1]).sum(1)
    error_variance = (moments[-1, -1] - (estimate * moments[:-1, -1]).sum()) / (n - len(estimate))
    return Limits.normal(estimate, jnp.sqrt(jnp.maximum(error_variance * jnp.diagonal(inverse), 0)))
