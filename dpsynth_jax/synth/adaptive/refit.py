"""Fit a mixture to the noisy tables. All of this is post-processing.

The loss is half the precision-weighted squared error, plus a prior against dependence for which
there is no evidence. Its gradient is written out, because the number of tiles is not static.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float32

from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.evidence import Evidence
from dpsynth_jax.synth.adaptive.layout import Layout
from dpsynth_jax.synth.adaptive.mixture import Mixture, product
from dpsynth_jax.synth.adaptive.tiles import Tiles, misfit_gradient

RATE, WEIGHT_RATE, DECAYING = 1.1, 0.15, 0.7
MOMENTUM, SCALE_MOMENTUM = 0.7, 0.85
# All tables pull on a bin's overall share, so that direction is far stiffer than any other.
COMMON_DAMPING = 0.95
# Steps multiply, so a probability stays above this part of its bin's share, and can recover.
FLOOR = 1e-4
START_SPREAD = 2.5
# The prior's weight grows almost as fast as the noise in the gradient, which is the root of the
# tables' precision. The other weights are multiples of it.
PRIOR_WEIGHT, PRIOR_POWER = 1.0, 0.44
SMOOTHING, EVEN_WEIGHTS, FORBIDDEN_WEIGHT = 0.7, 1.5, 10.0
# Unlike Kullback-Leibler's, the divergence then has a finite slope where a bin is ruled out.
PRIOR_SOFTNESS = 0.6


def scatter(evidence: Evidence, uniforms: Float32[Array, "bins k"], layout: Layout) -> Mixture:
    """Components of equal weight, spread at random about the columns' shares."""
    masses = evidence.start[:, None] * jnp.exp(START_SPREAD * uniforms)
    weights = jnp.full(masses.shape[1], 1 / masses.shape[1], jnp.float32)
    return Mixture(weights, masses / layout.over_column(masses))


def _prior_gradient(mixture: Mixture, evidence: Evidence, layout: Layout) -> tuple[Array, Array]:
    """By probability, and by weight before the sum over bins."""
    probabilities, shares = mixture.probabilities, mixture.shares + 1e-20
    ratio = probabilities / shares
    slope = jnp.log((ratio + PRIOR_SOFTNESS) / (1 + PRIOR_SOFTNESS))
    divergence = slope * (probabilities + PRIOR_SOFTNESS * shares)

    root = jnp.sqrt(ratio + 0.01)
    tension = jnp.pad(jnp.diff(root, axis=0) * evidence.links[:, None], ((1, 1), (0, 0)))
    slope -= SMOOTHING * jnp.diff(tension, axis=0) / (root * shares)
    if evidence.forbidden is None:
        return slope, divergence
    pairs, boxes = evidence.forbidden
    clashes = FORBIDDEN_WEIGHT * product("ab,bk->ak", pairs, probabilities)
    slope, divergence = slope + clashes, divergence + clashes * probabilities / 2
    if len(boxes):
        inside = jax.vmap(layout.over_column)(boxes[..., None] * probabilities) + 1e-12
        in_box = FORBIDDEN_WEIGHT * inside[:, layout.offsets].prod(axis=1, keepdims=True)
        slope += (boxes[..., None] * in_box / inside).sum(axis=0)
        divergence += in_box.sum(axis=0) / layout.n_bins
    return slope, divergence


def _gradient(mixture: Mixture, evidence: Evidence, tiles: Tiles, bins: Bins) -> Mixture:
    """The gradient by probability is per unit of weight. Both parts keep sums at 1."""
    weights, probabilities = mixture
    features, pull_back = jax.vjp(bins.features, probabilities)
    by_feature = misfit_gradient(tiles, Mixture(weights, features))
    surplus = evidence.precision[:, None] * (mixture.shares - evidence.shares[:, None])
    prior = PRIOR_WEIGHT * (tiles.column_precision + 1) ** PRIOR_POWER
    slope, penalty = _prior_gradient(mixture, evidence, bins.layout)

    # A tile is a product of three features, so their gradients count a component three times.
    by_weight = (by_feature * features).sum(axis=0) / 3 + EVEN_WEIGHTS * prior * jnp.log(weights)
    by_weight += (surplus * probabilities + prior * penalty).sum(axis=0)
    by_bin = pull_back(by_feature)[0] + surplus + prior * slope
    by_bin -= bins.layout.over_column(by_bin * probabilities)
    common = Mixture(weights, by_bin * probabilities).shares / (mixture.shares + 1e-20)
    return Mixture(by_weight - (by_weight * weights).sum(), by_bin - COMMON_DAMPING * common)


def refit(mixture: Mixture, evidence: Evidence, tiles: Tiles, bins: Bins, steps: Array) -> Mixture:
    """Mirror descent with Adam's scaling: each step multiplies the probabilities."""
    adam = optax.scale_by_adam(MOMENTUM, SCALE_MOMENTUM)

    def step(index: Array, state: tuple) -> tuple:
        mixture, moments = state
        direction, moments = adam.update(_gradient(mixture, evidence, tiles, bins), moments)
        pace = jnp.minimum((steps - index).astype(jnp.float32) / steps / DECAYING, 1)
        weights = mixture.weights * jnp.exp(-WEIGHT_RATE * pace * direction.weights)
        masses = jnp.maximum(mixture.probabilities, FLOOR * evidence.start[:, None])
        masses *= jnp.exp(-RATE * pace * direction.probabilities)
        return Mixture(weights / weights.sum(), masses / bins.layout.over_column(masses)), moments

    return jax.lax.fori_loop(np.int32(0), steps, step, (mixture, adam.init(mixture)))[0]
