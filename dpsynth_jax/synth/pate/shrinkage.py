"""How far to believe noisy votes that differ from what was expected. Post-processing."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

# The prior on a cell's ratio to its expected votes is a mixture of these normals. The weights are
# where EM starts.
MEANS, SDS, WEIGHTS = np.array(
    [
        (0.01, 0.01, 0.08),
        (0.2, 0.12, 0.08),
        (0.55, 0.2, 0.12),
        (1, 0.03, 0.3),
        (1, 0.2, 0.25),
        (1.7, 0.5, 0.12),
        (3.5, 1.3, 0.04),
        (10, 5, 0.008),
        (50, 30, 5e-4),
        (500, 400, 1e-5),
    ]
).T[..., None]
EM_STEPS, PRIOR_CELLS = 8, 2.0
TINY = 1e-30


def likely_ratios(
    seen: Array, expected: Array, variance: Array | float
) -> Float64[Array, " cells"]:
    """Each cell's posterior mean ratio, under a prior fitted to all of them (empirical Bayes)."""
    surprise, spread = seen - MEANS * expected, variance + (SDS * expected) ** 2
    exponent = -(surprise**2) / (2 * spread)
    likelihood = jnp.exp(exponent - exponent.max(axis=0)) * jax.lax.rsqrt(spread / variance) + TINY
    # A cell that expects far less than its noise says nothing about the prior.
    say = expected**2 / (expected**2 + variance)

    def improve(_: int, weights: Array) -> Array:
        counts = weights * (likelihood @ (say / (weights @ likelihood)))
        return (counts + PRIOR_CELLS * WEIGHTS[:, 0]) / (say.sum() + PRIOR_CELLS)

    posterior = jax.lax.fori_loop(0, EM_STEPS, improve, WEIGHTS[:, 0])[:, None] * likelihood
    means = MEANS + SDS**2 * expected * surprise / spread
    return ((posterior * means).sum(axis=0) / posterior.sum(axis=0)).clip(min=1e-4)
