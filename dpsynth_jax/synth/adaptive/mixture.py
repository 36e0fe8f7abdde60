"""Fit a mixture of product distributions to the noisy tables. All of this is post-processing."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float32

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins, leaf_masses
from dpsynth_jax.synth.adaptive.layout import Layout
from dpsynth_jax.synth.adaptive.tiles import MIN_SD, Tiles, misfit_gradient
from dpsynth_jax.synth.columns import Columns

Probabilities = Float32[Array, "bins components"]

RATE, DECAYING = 1.0, 0.7
MOMENTUM, SCALE_MOMENTUM = 0.7, 0.9
# All tables pull on a bin's overall share, so that direction is far stiffer than any other.
COMMON_DAMPING = 0.9
# The prior's weight, in sds of the gradient's noise, and how far it relents on ruling a bin out.
PRIOR_WEIGHT, PRIOR_SOFTNESS = 0.38, 0.7
# Steps multiply, so a probability stays above this part of its bin's share, and can recover.
FLOOR = 1e-4
START_SPREAD, START_COUNT = 3.5, 10.0
FORBIDDEN_WEIGHT = 4.0


@pytree
class Evidence:
    """What is known before any table: the column stage's shares, and the public rules."""

    shares: Float32[Array, " bins"]
    precision: Float32[Array, " bins"]
    start: Float32[Array, " bins"]
    forbidden: Bool[Array, "bins bins"] | None


def gather_evidence(columns: Columns, bins: Bins, forbidden: Array | None) -> Evidence:
    """A bin is taken to be as noisy as the first-level cells that it covers, or as one of them."""
    starts, first = columns.starts, columns.first_starts
    below = jax.vmap(lambda cuts, at: jnp.searchsorted(cuts, at, method="scan"))(first, starts)
    cells = bins.total(jnp.diff(below, append=below[:, -1:])).clip(min=1)
    variance = cells * columns.first_counts.noise.variance[bins.layout.owners, 0]
    counts, masses = bins.total(columns.counts), bins.total(leaf_masses(columns))
    fields = (
        counts / columns.n_rows,
        1 / (variance / columns.n_rows**2 + MIN_SD**2),
        jnp.where(masses > 0, masses + START_COUNT, 0),
    )
    shares, precision, start = (field.astype(jnp.float32) for field in fields)
    return Evidence(shares, precision, _normalise(start, bins.layout), forbidden)


def _over_column(values: Array, layout: Layout) -> Array:
    """For each bin, the sum over its column's bins."""
    owners = layout.owners
    return jax.ops.segment_sum(values, owners, layout.n_columns, indices_are_sorted=True)[owners]


def _normalise(masses: Array, layout: Layout) -> Array:
    return masses / _over_column(masses, layout)


def scatter(evidence: Evidence, uniforms: Probabilities, layout: Layout) -> Probabilities:
    """Components spread at random about the columns' shares."""
    return _normalise(evidence.start[:, None] * jnp.exp(START_SPREAD * uniforms), layout)


def _gradient(probabilities: Probabilities, evidence: Evidence, tiles: Tiles, bins: Bins) -> Array:
    features, pull_back = jax.vjp(bins.features, probabilities)
    (gradient,) = pull_back(misfit_gradient(tiles, features))
    shares = probabilities.mean(axis=1, keepdims=True)
    gradient += evidence.precision[:, None] * (shares - evidence.shares[:, None])

    # The prior is a divergence of each component from their mean: no dependence without evidence.
    noise = jnp.sqrt(tiles.column_precision + 1)
    ratio = probabilities / (shares + 1e-20)
    gradient += PRIOR_WEIGHT * noise * jnp.log((ratio + PRIOR_SOFTNESS) / (1 + PRIOR_SOFTNESS))
    if evidence.forbidden is not None:
        clashes = jnp.matmul(
            evidence.forbidden.astype("float32"), probabilities, precision="highest"
        )
        gradient += FORBIDDEN_WEIGHT * noise * clashes

    gradient -= _over_column(gradient * probabilities, bins.layout)
    return gradient - COMMON_DAMPING * (gradient * ratio).mean(axis=1, keepdims=True)


def refit(
    probabilities: Probabilities, evidence: Evidence, tiles: Tiles, bins: Bins, steps: Array
) -> Probabilities:
    """Mirror descent with Adam's scaling: each step multiplies the probabilities."""
    adam = optax.scale_by_adam(MOMENTUM, SCALE_MOMENTUM)

    def step(index: Array, state: tuple) -> tuple:
        probabilities, moments = state
        direction, moments = adam.update(_gradient(probabilities, evidence, tiles, bins), moments)
        rate = RATE * jnp.minimum((steps - index).astype(jnp.float32) / steps / DECAYING, 1)
        floored = jnp.maximum(probabilities, FLOOR * evidence.start[:, None])
        return _normalise(floored * jnp.exp(-rate * direction), bins.layout), moments

    return jax.lax.fori_loop(np.int32(0), steps, step, (probabilities, adam.init(probabilities)))[0]
