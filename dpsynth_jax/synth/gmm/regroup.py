"""Merging and splitting components. All of this is post-processing."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.synth.gmm.components import (
    Components,
    diagonal,
    eigen,
    inverse,
    log_volume,
    outer,
    root,
)
from dpsynth_jax.synth.gmm.whitening import Whitener

PROBE_PAIRS = 64


@functools.cache
def _probes(blocks: int, size: int) -> np.ndarray:
    """Normal points, by block, whose means and covariances are exactly the standard ones."""
    half = np.random.default_rng(0).normal(size=(blocks, size, max(PROBE_PAIRS, 2 * size)))
    white = np.linalg.solve(np.linalg.cholesky(half @ half.mT / half.shape[-1]), half)
    return np.concatenate([white, -white], axis=-1)


def _joined(one: Components, other: Components) -> Components:
    """The component with the moments of both."""
    weight = one.weights + other.weights
    share, gap = other.weights / weight, other.means - one.means
    average = jax.tree.map(lambda a, b: a + share * (b - a), one, other)
    covariances = average.covariances + share * (1 - share) * outer(gap)
    return dataclasses.replace(average, weights=weight, covariances=covariances)


def _loss(one: Components, other: Components) -> Array:
    """The log-likelihood that rows drawn from two components lose if these are joined.

    The usual bound (Runnalls, 2007) charges for joining two halves of one Gaussian, so it would
    rather give up a small cluster. Probe points measure the overlap that it leaves out.
    """
    probes, both = _probes(*one.means.shape), _joined(one, other)
    pair = jax.tree.map(lambda *fields: jnp.stack(fields), one, other, both)
    roots = root(pair.covariances)
    log_peaks = jnp.log(pair.weights) - log_volume(roots)
    offsets = roots[:2] @ probes + (pair.means[:2] - pair.means[1::-1])[..., None]
    crossed = inverse(roots[1::-1]) @ offsets
    log_odds = (log_peaks[1::-1] - log_peaks[:2])[:, None]
    log_odds += (probes**2 - crossed**2).sum(axis=(1, 2)) / 2
    return pair.weights[:2] @ (
        jax.nn.softplus(log_odds).mean(axis=1) + log_peaks[:2] - log_peaks[2]
    )


def merge(components: Components, most: Array, noise: Callable[[Array], Array]) -> Components:
    """Join the closest pairs until `most` remain, and put the heaviest first.

    Noise costs a component of weight w about `noise(w)` nats, which joining partly saves.
    """
    slots = jnp.arange(len(components.weights))

    def step(index: Array, state: tuple) -> tuple:
        components, losses, stale = state
        weights, alive = components.weights, components.alive

        def refresh(state: tuple) -> tuple:
            losses, stale = state
            slot = stale.argmax()
            row = jax.vmap(_loss, (None, 0))(components[slot], components)
            row -= noise(weights) + noise(weights[slot]) - noise(weights + weights[slot])
            row = jnp.nan_to_num(row, nan=1e300)
            return losses.at[slot].set(row).at[:, slot].set(row), stale & (slots != slot)

        losses, _ = jax.lax.while_loop(lambda state: state[1].any(), refresh, (losses, stale))
        open_losses = jnp.where(outer(alive) & (slots[:, None] < slots), losses, jnp.inf)
        kept, freed = jnp.divmod(open_losses.argmin(), len(slots))
        joined = components.put(kept, _joined(components[kept], components[freed]))
        joined = dataclasses.replace(joined, weights=joined.weights.at[freed].set(0))
        return joined, losses, slots == kept

    start = components, jnp.zeros((len(slots), len(slots))), components.alive
    components = jax.lax.fori_loop(most, components.alive.sum(), step, start)[0]
    return components[jnp.argsort(-components.weights)]


def prune(
    components: Components, most: Array, least: Array, noise: Callable[[Array], Array], price: Array
) -> Components:
    """Of the merged mixtures with `least` to `most` components, the best at `price` nats for each.

    Each is compared with the whole original. Pairs alone would mislead: three slices of one
    Gaussian lose something when two are joined, and nothing when all are.
    """
    points = root(components.covariances) @ _probes(*components.means.shape[1:])
    points = (points + components.means[..., None]).reshape(len(points), -1, points.shape[-1])

    def log_densities(mixture: Components) -> Float64[Array, "components probes"]:
        whitener = Whitener.build(mixture, jnp.float64)
        return jax.lax.map(lambda each: jax.nn.logsumexp(whitener(each, None).log_joint, 0), points)

    def step(state: tuple) -> tuple:
        merged, count, best, lowest = state
        merged = merge(merged, count, noise)
        log_ratios = log_densities(merged) - original
        # It has the mean of -log_ratios, and far less variance. The cap tames a rare probe.
        terms = jnp.expm1(log_ratios.clip(max=3)) - log_ratios.clip(max=3)
        divergence = jnp.where(components.alive, components.weights * terms.mean(axis=1), 0).sum()
        total = divergence + jnp.where(merged.alive, price + noise(merged.weights), 0).sum()
        best = jax.tree.map(
            functools.partial(jnp.where, (count == most) | (total < lowest)), merged, best
        )
        return merged, count - 1, best, jnp.fmin(total, lowest)

    original, most = log_densities(components), jnp.minimum(most, components.alive.sum())
    start = components, most, components, jnp.float64(jnp.inf)
    return jax.lax.while_loop(lambda state: state[1] >= jnp.minimum(least, most), step, start)[2]


def split(components: Components, least: Array, distance: Array) -> Components:
    """Halve components until there are `least`, each time keeping the mean and covariance.

    The one that most likely hides two clusters is heavy, and far wider than the others in some
    direction. Its halves lie `distance` of its sds to either side.
    """
    log_variances = jnp.log(diagonal(components.covariances))
    usual_sd: Float64[Array, "blocks size"] = jnp.exp(
        jnp.tensordot(components.weights, log_variances, 1) / 2
    )

    def step(count: Array, components: Components) -> Components:
        values, vectors = eigen(components.covariances / outer(usual_sd))
        widest = values[..., -1]
        slot = (components.weights * jnp.log1p(widest).max(axis=1) ** 2).argmax()
        is_chosen = (np.arange(widest.shape[1]) == widest[slot].argmax())[:, None]
        offset = distance * usual_sd * jnp.sqrt(widest[slot, :, None]) * vectors[slot, :, :, -1]
        offset, whole = offset * is_chosen, components[slot]
        covariances = whole.covariances - outer(offset)
        for place, side in (slot, offset), (count, -offset):
            half = Components(whole.weights / 2, whole.means + side, covariances, whole.missing)
            components = components.put(place, half)
        return components

    return jax.lax.fori_loop(components.alive.sum(), least, step, components)
