"""The M step, from noisy sums of scores. All of this is post-processing."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.synth.gmm.components import Components, diagonal, eigen, inverse, outer, root
from dpsynth_jax.synth.gmm.radius import shortening
from dpsynth_jax.synth.gmm.start import Units
from dpsynth_jax.synth.gmm.statistic import unpack

# A component lives if its count stands this many sds above the noise.
ALIVE_SDS = 3.0
# Of each variance, the least that the other columns leave unexplained.
RIDGE = 1e-6
LEAST_PRESENT = 0.02


def _trust(estimate: Array, noise_variance: Array, entries: float) -> Array:
    """James and Stein's factor, by which each component's `estimate` shrinks toward zero."""
    square = (estimate**2).sum(axis=tuple(range(1, estimate.ndim)), keepdims=True)
    noise = max(entries - 2, entries / 2) * noise_variance.reshape(square.shape)
    return jnp.where(square > noise, 1 - noise / square, 0)


def _lifted(covariances: Array, error: Array) -> Array:
    """Raise eigenvalues that noise could explain: a component too narrow costs far more."""
    values, vectors = eigen(covariances)
    error = error.clip(1e-4, 1)
    values = jnp.where(values < 1, jnp.hypot(values.clip(min=0), error).clip(max=1), values)
    return (vectors * values[..., None, :]) @ vectors.mT


def maximise(
    old: Components,
    sums: Float64[Array, "components entries"],
    noise_sd: Array,
    radii: Float64[Array, " components"],
    units: Units,
) -> tuple[Components, Float64[Array, ""]]:
    """The new components, and their gain in nats a row beyond noise's. `sums` count in rows."""
    blocks, size = old.means.shape[1:]
    counts, identity = jnp.where(old.alive, sums[:, 0], -jnp.inf), np.eye(size)
    alive = (counts > ALIVE_SDS * noise_sd) | (np.arange(len(counts)) == counts.argmax())
    counts = jnp.fmax(counts, jnp.fmax(noise_sd, 1e-3))
    slope, bias = shortening(radii, blocks, size)
    slope = jnp.sqrt(slope)  # Undoing all of it overshoots where the rows are not yet Gaussian.
    unit = radii / (counts * slope)
    scores = unpack(sums[:, 1:] * unit[:, None], old)
    error = jnp.nan_to_num(noise_sd * unit).clip(max=1e6)[:, None, None]

    gaps = units.gaps.reshape(blocks, size)
    excess = jnp.where(gaps > 0, scores.missing, 0)
    missing = (gaps + excess * _trust(excess, error**2 * (gaps > 0).mean(), gaps.size)).clip(0, 1)
    # A block's sums come only from the rows that have it.
    present = (1 - missing + error).max(axis=-1, keepdims=True).clip(LEAST_PRESENT, 1)
    shift = scores.first * _trust(scores.first, error**2, gaps.size) / present
    expected = outer(shift) + identity * (bias / slope)[:, None, None, None]
    change = scores.second - expected * present[..., None]
    squares, products = change * identity, change * (1 - identity)
    change = squares * _trust(squares, 2 * error**2, gaps.size)
    change += products * _trust(products, 2 * error**2, blocks * size * (size - 1) / 2)
    spread = size + 1 + 4 * (shift**2).sum(axis=-1, keepdims=True)
    whitened = _lifted(change / present[..., None] + identity, error * jnp.sqrt(spread) / present)

    roots = root(old.covariances)
    covariances = roots @ whitened @ roots.mT
    variances = diagonal(covariances)
    wanting = (units.least_variance.reshape(blocks, size) - variances).clip(min=0)
    covariances += identity * (wanting + RIDGE * variances)[..., None]
    weights = counts * alive / (counts @ alive)
    means = old.means + (roots @ shift[..., None])[..., 0]

    ratio = inverse(roots) @ root(covariances)
    divergence = (shift**2 + (ratio**2).sum(axis=-1) - 1) / 2 - jnp.log(diagonal(ratio))
    gain = weights @ (divergence * present).sum(axis=(1, 2))
    by_chance = old.n_moments * weights @ error.ravel() ** 2 / 2
    return Components(weights, means, covariances, missing), gain - by_chance
