"""Regression across the rows of a published table of noisy counts, such as one row a county."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import checks, variates
from dpsynth_jax.pumba.batching import per_release
from dpsynth_jax.pumba.distributions import BernsteinVonMises
from dpsynth_jax.pumba.hierarchy import impute_rates
from dpsynth_jax.pumba.imputation import impute
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.posterior import Options, Posterior, Target
from dpsynth_jax.pumba.rates import Rate, Rates, weights_of
from dpsynth_jax.pumba.regression import widen
from dpsynth_jax.pumba.sampler import second_step
from dpsynth_jax.pumba.supports import Polytope

RateMethod = Literal["hierarchical", "paper"]
# A row that fits itself exactly has no residual to learn from, and HC3 would divide by zero.
MOST_LEVERAGE = 1 - 1e-6


def infer_rate_regression(
    key: Array,
    noisy_counts: Any,
    noise: Noise,
    response: Rate,
    predictors: Sequence[Rate],
    n_draws: int = 1000,
    *,
    public: Any = None,
    n_imputations: int = 40,
    target: Target = "population",
    method: RateMethod = "hierarchical",
    shares: Sequence[Rate] = (),
) -> Posterior:
    """Unweighted least squares of one rate on others, intercept first, by the moment variant.

    Parameters
    ----------
    noisy_counts
        One row for each unit, with independent noise on every count.
    public
        Further columns that carry no noise, such as land area. Rates number them after the counts.
    target
        "table" asks for the coefficients that the confidential counts would give.
    method
        "hierarchical" learns from all rows how to impute each, and has a sandwich covariance.
        "paper" imputes each row alone, which shrinks slopes when many rows are noisy.
    shares
        Further rates that cannot pass 1, such as households per head. Only "paper" reads them.
    """
    counts = checks.as_floats("noisy_counts", noisy_counts)
    if counts.ndim != 2:
        raise InputError(f"noisy_counts must be rows by counts, not of shape {counts.shape}.")
    rows, width = counts.shape
    public = checks.as_floats("public", np.zeros((rows, 0)) if public is None else public)
    if public.ndim != 2 or len(public) != rows:
        raise InputError(f"public must be {rows} rows by columns, not of shape {public.shape}.")
    if rows < len(predictors) + 3:
        raise InputError(f"{len(predictors)} predictors need at least {len(predictors) + 3} rows.")
    noise = checks.require_positive(checks.as_noise(noise, counts.shape))
    checks.require_choice("method", method, RateMethod)
    checks.require_several("n_imputations", n_imputations)
    options = Options(n_draws, target, "moments")

    terms = [*predictors, response]
    rates = Rates.build(terms, width, public)
    checks.require(
        lambda below, public_below: below.any(1) | public_below.all(1),
        rates.below,
        rates.public_below,
        message="A public denominator is zero in some row.",
    )
    if method == "hierarchical":
        return _hierarchical(key, counts, noise, rates, n_imputations, options)
    limits = Rates.build([*terms, *shares], width, public)
    direction = _inward_direction(weights_of([*terms, *shares], width + public.shape[1]), width)
    return _row_by_row(key, counts, noise, rates, limits, direction, n_imputations, options)


def least_squares(values: Float[Array, "rates rows"]) -> tuple[Array, Array, Array]:
    """The last line's regression on the others, with its classical and HC3 covariances."""
    design = jnp.vstack([jnp.ones_like(values[0]), values[:-1]])
    times = functools.partial(jnp.matmul, precision="highest")
    factor = jnp.linalg.cholesky(times(design, design.T))
    bread = jax.scipy.linalg.cho_solve((factor, True), jnp.eye(len(design)))
    influence = times(bread, design)
    estimate = times(influence, values[-1])
    residuals = values[-1] - times(estimate, design)
    leverage = jnp.minimum((influence * design).sum(0), MOST_LEVERAGE)
    scores = influence * (residuals / (1 - leverage))
    error_variance = (residuals**2).sum() / (design.shape[1] - len(design))
    return estimate, error_variance * bread, times(scores, scores.T)


def _fit_each(imputed: Array, sandwich: bool) -> BernsteinVonMises:
    estimates, classical, robust = (jnp.moveaxis(x, 0, -1) for x in lax.map(least_squares, imputed))
    return BernsteinVonMises(estimates, widen(classical, robust) if sandwich else classical)


@functools.partial(jax.jit, static_argnames=["count", "options"])
@per_release
def _hierarchical(
    key: Array, noisy: Array, noise: Noise, rates: Rates, count: int, options: Options
) -> Posterior:
    impute_key, draw_key = variates.split(key)
    imputed = impute_rates(impute_key, rates, noisy.T, noise.variance.T, count)
    return second_step(draw_key, _fit_each(imputed, sandwich=True), jnp.int32(count), options)


def _inward_direction(weights: np.ndarray, width: int) -> np.ndarray:
    """Counts that leave room in every constraint, whatever multiple of them is taken."""
    from scipy.optimize import linprog

    above, below = weights[..., :width]
    noisy = below.any(1)
    gaps = (below - above)[noisy]
    solution = linprog(np.ones(width), -gaps, -np.ones(len(gaps)), bounds=(1, None))
    if not solution.success:
        raise InputError('method="paper" needs rates that can all be under 1 at once.')
    return solution.x


@functools.partial(jax.jit, static_argnames=["count", "options"])
@per_release
def _row_by_row(
    key: Array,
    noisy: Array,
    noise: Noise,
    rates: Rates,
    limits: Rates,
    direction: Array,
    count: int,
    options: Options,
) -> Posterior:
    """Noisy denominators are at least 1, and at least their numerators if they are so overall."""
    impute_key, draw_key = variates.split(key)
    numerators, denominators = limits.parts(noisy.T)
    noisy_below = limits.below.any(1, keepdims=True)
    is_share = noisy_below & (numerators.sum(1) <= denominators.sum(1))[:, None]
    weights = jnp.vstack([limits.below, limits.below - limits.above])
    least = jnp.vstack(
        [
            jnp.where(noisy_below, 1 - limits.public_below, -jnp.inf),
            jnp.where(is_share, limits.public_above - limits.public_below, -jnp.inf),
        ]
    )

    @per_release
    def impute_row(row: Array) -> tuple[Array, Array]:
        inside = direction * (1 + jnp.maximum(least[:, row].max(), 0))
        support = Polytope(weights, least[:, row], inside)
        return impute(variates.fold_in(impute_key, row), noisy[row], noise[row], support, count)

    tables, n_gibbs = jax.vmap(impute_row)(jnp.arange(len(noisy)))
    imputed = jax.vmap(lambda table: jnp.divide(*rates.parts(table)))(tables.T)
    return second_step(draw_key, _fit_each(imputed, sandwich=False), n_gibbs.max(), options)
