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

PROBE_PAIRS = 64


@functools.cache
def _probes(blocks: int, size: int) -> np.ndarray:
    """Normal points, by block, whose means and covariances are exactly the standard ones."""
    half = np.random.default_rng(0).normal(size=(blocks, size, max(PROBE_PAIRS, 2 * size)))
    half = np.linalg.solve(np.linalg.cholesky(half @ half.mT / half.shape[-1]), half)
    return np.concatenate([half, -half], axis=-1)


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


def merge(
    components: Components, most: Array, tolerance: Array, noise: Callable[[Array], Array]
) -> Components:
    """Join the closest pairs until `most` remain, and on while it loses under `tolerance` nats.

    Noise costs a component of weight w about `noise(w)` nats, which joining partly saves.
    """
    slots = jnp.arange(len(components.weights))

    def unfinished(state: tuple) -> Array:
        components, _, _, has_joined = state
        count = components.alive.sum()
        return has_joined & ((count > most) | ((count > 1) & (tolerance > -jnp.inf)))

    def step(state: tuple) -> tuple:
        components, losses, stale, _ = state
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
        joins = (alive.sum() > most) | (open_losses.min() < tolerance)
        joined = components.put(kept, _joined(components[kept], components[freed]))
        joined = dataclasses.replace(joined, weights=joined.weights.at[freed].set(0))
        components = jax.tree.map(functools.partial(jnp.where, joins), joined, components)
        return components, losses, slots == kept, joins

    start = components, jnp.zeros((len(slots), len(slots))), components.alive, jnp.bool_(True)
    components = jax.lax.while_loop(unfinished, step, start)[0]
    return components[jnp.argsort(-components.weights)]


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
