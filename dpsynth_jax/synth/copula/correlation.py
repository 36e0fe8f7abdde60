"""The latent correlation: its statistic, and the correction for coarse levels and noise."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfinv
from jaxtyping import Array, Float64, Int, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, measure
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.synth.copula import latents
from dpsynth_jax.synth.copula.latents import MAX_SCORE
from dpsynth_jax.synth.copula.moments import Moments

HERMITE_TERMS = 128
# Even in angle, so dense near +-1, where the moments change fastest.
GRID = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 257))
PRIOR_SCALE = 0.25
MIN_EIGENVALUE = 1e-6


def _hermite_coefficients(shares: Array, scores: Array) -> Float64[Array, "terms latents"]:
    """E[score(Z) h_k(Z)] for the orthonormal Hermite polynomials, from k = 0.

    A score that jumps at the normal quantile t adds jump * pdf(t) * h_(k-1)(t) / sqrt(k).
    """
    below = jnp.cumsum(shares, axis=1)[:, :-1].clip(1e-15, 1 - 1e-15)
    cuts = np.sqrt(2) * erfinv(2 * below - 1)
    weights = jnp.diff(scores, axis=1) * jnp.exp(-(cuts**2) / 2) / np.sqrt(2 * np.pi)

    def term(pair: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], Array]:
        earlier, current = pair
        following = (cuts * current - jnp.sqrt(k - 1) * earlier) / jnp.sqrt(k)
        return (current, following), current.sum(axis=1) / jnp.sqrt(k)

    _, terms = jax.lax.scan(term, (jnp.zeros_like(cuts), weights), jnp.arange(1.0, HERMITE_TERMS))
    return jnp.concatenate([(shares * scores).sum(axis=1)[None], terms])


def _both_present(columns: Columns, moments: Array, scores: Array) -> Array:
    """For each pair of latents, the share of rows in which neither is a missing value."""
    n_columns, gapped = len(columns.counts), latents.gapped_columns(columns.domain)
    missing = latents.missing_shares(columns)
    present = jnp.ones(len(moments)).at[gapped].set(1 - missing)
    low, high = scores[n_columns:, 0], scores[n_columns:, 1]
    mean, span = low + missing * (high - low), (high - low).clip(min=1)
    covariance = (moments[n_columns:, n_columns:] - jnp.outer(mean, mean)) / jnp.outer(span, span)
    both = jnp.outer(present, present).at[np.ix_(gapped, gapped)].add(covariance)
    return both.clip(0, jnp.minimum(present[:, None], present))


def _posterior_mean(observed: Array, variance: Array, coefficients: Array) -> Array:
    """The correlation, given a noisy moment whose expectation is a series in it (Mehler)."""
    expected = coefficients @ GRID ** np.arange(HERMITE_TERMS)[:, None]
    # However small the noise, a value between two grid points is shared between them.
    spread = variance + abs(jnp.diff(expected)).max() ** 2 / 4 + 1e-12
    prior = np.log(np.gradient(GRID)) - abs(GRID) / PRIOR_SCALE
    return jax.nn.softmax(prior - (observed - expected) ** 2 / (2 * spread)) @ GRID


def nearest_factor(correlation: Array) -> Float64[Array, "latents latents"]:
    """F with F F' a valid correlation matrix close to the given one."""
    eigenvalues, vectors = jnp.linalg.eigh(correlation)
    # Raising the negative eigenvalues alone would swell the diagonal, and so dilute every
    # correlation. Taking as much off the others keeps the trace.
    above = eigenvalues >= eigenvalues[:, None]
    level = ((above @ eigenvalues - len(eigenvalues)) / above.sum(axis=1)).max()
    factor = (vectors * jnp.sqrt((eigenvalues - level).clip(min=MIN_EIGENVALUE))) @ vectors.T
    return factor / jnp.linalg.norm(factor, axis=1, keepdims=True)


def measure_correlation(
    key: Key[Array, ""],
    moments: Moments,
    columns: Columns,
    order: Int[Array, "columns leaves"],
    cost: Cost,
    neighbours: Neighbours,
) -> tuple[Float64[Array, "latents latents"], Spending]:
    """Measure the products of each pair of scores, and invert their expectations."""
    owners = latents.owners(columns.domain)
    shares = latents.latent_shares(columns, order)
    scores = latents.rank_scores(shares)
    first, second = np.triu_indices(len(owners), 1)

    sums = moments.products(latents.leaf_scores(columns, order))[first, second]
    noisy = measure(key, sums, neighbours.cross_products(len(owners), MAX_SCORE), cost)

    def symmetric(pairs: Array) -> Array:
        upper = jnp.zeros((len(owners),) * 2).at[first, second].set(pairs)
        return upper + upper.T

    means = noisy.value / columns.n_rows
    present = _both_present(columns, symmetric(means), scores)[first, second]
    # A value is never seen while it is missing, so that pair's moment says nothing.
    present = jnp.where(owners[first] == owners[second], 0, present)
    terms = _hermite_coefficients(shares, scores).T
    variance = noisy.noise.variance / columns.n_rows**2
    correlations = jax.vmap(_posterior_mean, (0, None, 0))(
        means, variance, present[:, None] * terms[first] * terms[second]
    )
    return symmetric(jnp.nan_to_num(correlations)) + jnp.eye(len(owners)), noisy.spending
