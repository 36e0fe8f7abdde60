"""Imputing every row's rates under a model that the rows share.

Imputing each row from its noise alone adds that noise a second time, and over many rows the slopes
shrink far beyond their standard errors. Here the true rates are Normal(mean, C), observed with the
noise that the delta method gives, and a Gibbs sampler learns the mean and C. Imputed rows then
have the spread of the true ones. The model takes small rows to resemble large ones, apart from a
trend in their log size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dpsynth_jax.pumba import linalg, variates
from dpsynth_jax.pumba.rates import Rates

BURN_IN = 10
# A denominator within this many of its noise's sds of zero says nothing about its rates.
RELIABLE_SDS = 3.0
# The noise sd that stands for a missing rate, in units of the rate's spread over rows.
MISSING_SD = 1e3
# Keeps C invertible where a rate is constant, in the same units.
RIDGE = 1e-9


class Observed(NamedTuple):
    """Standardised rates. The noise on a row is `loadings` times independent standard normals."""

    values: Float[Array, "rates rows"]
    loadings: Float[Array, "counts rates rows"]
    missing: Float[Array, "rates rows"]
    centre: Float[Array, "rates 1"]
    spread: Float[Array, "rates 1"]


def observe(rates: Rates, noisy: Array, variances: Array) -> Observed:
    """Each row's rates, followed by the log of its size if any denominator is noisy."""
    numerators, denominators = rates.parts(noisy)
    floor = RELIABLE_SDS * jnp.sqrt(jnp.matmul(rates.below**2, variances, precision="highest"))
    missing = (denominators < floor) & (floor > 0)
    denominators = jnp.where(missing, floor, denominators)
    values = numerators / denominators

    def derivatives(at: Array) -> Array:
        return (rates.above.T[..., None] - rates.below.T[..., None] * at) / denominators

    # Linearising at a row's noisy rates would tie its weight to its error, and bias the slopes.
    # So a rate gives way to the average once its noise reaches a third of the rates' spread.
    average, spread = _centre_and_spread(values, missing)
    error_variance = (derivatives(values) ** 2 * variances[:, None]).sum(0)
    trust = 1 / (1 + RELIABLE_SDS**2 * error_variance / spread**2)
    slopes = derivatives(average + trust * (values - average))

    in_size = rates.below.any(0)[:, None]
    size_floor = RELIABLE_SDS * jnp.sqrt((in_size * variances).sum(0))
    size = jnp.maximum((in_size * noisy).sum(0), jnp.maximum(size_floor, 1))
    values = jnp.vstack([values, jnp.log(size)])
    slopes = jnp.concatenate([slopes, (in_size / size)[:, None]], 1)
    missing = jnp.pad(missing, ((0, 1), (0, 0)))

    centre, spread = _centre_and_spread(values, missing)
    standard = jnp.where(missing, 0, (values - centre) / spread)
    loadings = jnp.where(missing, 0, slopes * jnp.sqrt(variances)[:, None] / spread)
    return Observed(standard, loadings, missing.astype(float), centre, spread)


def _centre_and_spread(values: Array, missing: Array) -> tuple[Array, Array]:
    centre = jnp.nan_to_num(values.mean(1, keepdims=True, where=~missing))
    spread = values.std(1, keepdims=True, where=~missing)
    return centre, jnp.where(spread > 0, spread, 1)


def impute_rates(
    key: Array, rates: Rates, noisy: Float[Array, "counts rows"], variances: Array, count: int
) -> Float[Array, "imputations rates rows"]:
    observed = observe(rates, noisy, variances)
    size, rows = observed.values.shape
    noise_covariance = sum(each[:, None] * each for each in observed.loadings)
    noise_covariance += jnp.eye(size)[..., None] * MISSING_SD**2 * observed.missing

    def step(state: tuple[Array, Array], number: Array) -> tuple[tuple[Array, Array], Array]:
        mean, covariance = state
        prior_key, noise_key, missing_key, model_key = variates.split(
            variates.fold_in(key, number), 4
        )
        # Simulate a row and its noise, and move the row by its regression on what it got wrong.
        root = jnp.linalg.cholesky(covariance)
        guess = mean + _times(root, variates.normal(prior_key, (size, rows)))
        shocks = variates.normal(noise_key, (len(observed.loadings), rows))
        noise = linalg.combine(shocks, observed.loadings)
        noise += MISSING_SD * observed.missing * variates.normal(missing_key, (size, rows))
        surprise = observed.values - guess - noise
        pull = linalg.solve(covariance[..., None] + noise_covariance, surprise)
        imputed = guess + _times(covariance, pull)
        return _draw_model(model_key, imputed), imputed[:-1]

    start = (jnp.zeros((size, 1)), jnp.eye(size))
    _, imputed = lax.scan(step, start, jnp.arange(BURN_IN + count))
    return observed.centre[:-1] + observed.spread[:-1] * imputed[BURN_IN:]


def _draw_model(key: Array, imputed: Array) -> tuple[Array, Array]:
    """C from its inverse Wishart, by Bartlett's decomposition, and then the mean."""
    size, rows = imputed.shape
    diagonal_key, triangle_key, mean_key = variates.split(key, 3)
    average = imputed.mean(1, keepdims=True)
    centred = imputed - average
    scatter = _times(centred, centred.T) + RIDGE * rows * jnp.eye(size)
    chi_squares = 2 * variates.gamma(diagonal_key, (rows + size - jnp.arange(size)) / 2, (size,))
    bartlett = jnp.tril(variates.normal(triangle_key, (size, size)), -1)
    bartlett += jnp.diag(jnp.sqrt(chi_squares))
    root = jax.scipy.linalg.solve_triangular(bartlett, jnp.linalg.cholesky(scatter).T, lower=True).T
    mean = average + _times(root, variates.normal(mean_key, (size, 1))) / jnp.sqrt(rows)
    return mean, _times(root, root.T)


def _times(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")
