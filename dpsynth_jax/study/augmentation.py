"""Data-augmentation MCMC for a simple regression: the exact sampler that PUMBA is timed against.

The model is x ~ Normal(mu, 1/phi) and y ~ Normal(b0 + b1 x, 1/tau). A sweep proposes every
confidential row afresh from the model, accepts each by the ratio of the noise's densities, and then
draws the parameters from their conjugate laws. Its cost grows with n, and its answer leans on its
prior for as long as the noise hides the residual variance.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import Noise, Posterior, checks, linalg, variates
from dpsynth_jax.pumba.moment_support import noisy_entries
from dpsynth_jax.pumba.posterior import Options
from dpsynth_jax.pumba.sampler import pool

BURN_IN_SHARE = 1 / 3


class Prior(NamedTuple):
    """b ~ Normal(0, coefficient_variance / tau), mu ~ Normal(0, 1); tau and phi are exponential."""

    coefficient_variance: float
    tau_rate: float
    phi_rate: float


# The unit prior reproduces the paper's figures. It expects errors ten times the size of those in
# the paper's experiment, and that is why its coverage collapses there.
UNIT_PRIOR = Prior(1.0, 1.0, 0.5)
WEAK_PRIOR = Prior(100.0, 0.01, 0.05)


class Parameters(NamedTuple):
    intercept: Array
    slope: Array
    tau: Array
    mu: Array
    phi: Array


def augmentation_mcmc(
    key: Array,
    noisy_moments: Any,
    n: int,
    noise: Noise,
    n_sweeps: int = 3000,
    prior: Prior = WEAK_PRIOR,
) -> Posterior:
    """The intercept and slope, in order, from the last two thirds of one chain."""
    moments = checks.as_floats("noisy_moments", noisy_moments)
    if moments.shape != (3, 3):
        raise InputError(f"The MCMC takes one predictor, so 3 by 3 moments, not {moments.shape}.")
    checks.require_several("n", n)
    checks.require_several("n_sweeps", n_sweeps)
    noise = checks.require_positive(checks.as_noise(noise, (5,)))
    return _chain(key, moments[noisy_entries(3, True)], noise, prior, n, n_sweeps)


@functools.partial(jax.jit, static_argnames=["n", "n_sweeps"])
def _chain(
    key: Array, noisy: Array, noise: Noise, prior: Prior, n: int, n_sweeps: int
) -> Posterior:
    start_key, chain_key = variates.split(key)

    def propose_rows(key: Array, p: Parameters) -> Float[Array, "2 n"]:
        z = variates.normal(key, (2, n))
        x = p.mu + z[0] * lax.rsqrt(p.phi)
        return jnp.stack([x, p.intercept + p.slope * x + z[1] * lax.rsqrt(p.tau)])

    def visit(error: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        change, log_uniform = row
        accepted = log_uniform < (noise.log_kernel(error + change) - noise.log_kernel(error)).sum()
        return jnp.where(accepted, error + change, error), accepted

    def sweep(state: tuple[Array, Array, Parameters], number: Array) -> tuple[Any, Array]:
        rows, error, parameters = state
        rows_key, accept_key, draw_key = variates.split(variates.fold_in(chain_key, number), 3)
        proposals = propose_rows(rows_key, parameters)
        changes = _statistics(proposals) - _statistics(rows)
        log_uniforms = -jnp.abs(variates.laplace(accept_key, (n,)))
        error, accepted = lax.scan(visit, error, (changes, log_uniforms))
        parameters, estimate = _draw_parameters(draw_key, noisy + error, n, parameters.phi, prior)
        state = (jnp.where(accepted, proposals, rows), error, parameters)
        return state, jnp.array([estimate, parameters[:2]])

    uniform_data = Parameters(*jnp.array([0.5, 0.0, 12.0, 0.5, 12.0]))
    rows = propose_rows(start_key, uniform_data)
    start = (rows, _statistics(rows).sum(0) - noisy, uniform_data)
    _, trace = lax.scan(sweep, start, jnp.arange(n_sweeps))
    kept = trace[int(n_sweeps * BURN_IN_SHARE) :]
    options = Options(len(kept), "population", "sampling")
    return pool(key, kept[:, 0], kept[:, 1], jnp.int32(0), options)


def _statistics(rows: Array) -> Float[Array, "n 5"]:
    x, y = rows
    return jnp.stack([x, y, x * x, x * y, y * y], -1)


def _draw_parameters(
    key: Array, sums: Array, n: int, phi: Array, prior: Prior
) -> tuple[Parameters, list[Array]]:
    x, y, xx, xy, yy = sums
    gamma_key, normal_key = variates.split(key)
    gammas, z = variates.gamma(gamma_key, 1 + n / 2, (2,)), variates.normal(normal_key, (3,))

    ridge = 1 / prior.coefficient_variance
    root = linalg.inverse_root(linalg.cholesky([[n + ridge, x], [x, xx + ridge]]))
    projection = [row[0] * y + row[1] * xy for row in root]
    tau = gammas[0] / (prior.tau_rate + (yy - projection[0] ** 2 - projection[1] ** 2) / 2)
    shifted = [projection[j] + z[j] * lax.rsqrt(tau) for j in range(2)]
    intercept, slope = linalg.combine(shifted, root)

    precision = 1 + n * phi
    mu = phi * x / precision + z[2] * lax.rsqrt(precision)
    phi = gammas[1] / (prior.phi_rate + (xx - 2 * mu * x + n * mu**2) / 2)
    return Parameters(intercept, slope, tau, mu, phi), linalg.combine(projection, root)
