"""Step 1: draws of the confidential statistics, from the noise law restricted to their support."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from dpsynth_jax.pumba import variates
from dpsynth_jax.pumba.batching import repeat_while
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.supports import Points, Support

PROPOSALS_PER_DRAW = 64
SWEEPS = 50
# Proposals in a batch, for each draw wanted. Small batches waste few once the draws are nearly
# complete, and three of these suffice if nine proposals in ten are accepted.
BATCH_SHARE = 0.38
SMALLEST_BATCH = 64


class Filling(NamedTuple):
    points: Points
    filled: Array
    batches: Array


def impute(
    key: Array, noisy: Float[Array, " statistics"], noise: Noise, support: Support, count: int
) -> tuple[Points, Array]:
    """`count` feasible points, and how many of them (the last ones) came from Gibbs chains.

    Accepted proposals are exact and independent. Each slot that they leave takes the end of a
    chain of its own, so the work is bounded however far the release lies from the support.
    """
    rejection_key, gibbs_key = variates.split(key)
    noisy, noise = noisy[:, None], noise[:, None]
    batch = max(math.ceil(BATCH_SHARE * count), min(count, SMALLEST_BATCH))

    def add_batch(state: Filling) -> Filling:
        batch_key = variates.fold_in(rejection_key, state.batches)
        points, accepted = support.propose(batch_key, noisy, noise, batch)
        rank = jnp.cumsum(accepted, dtype=jnp.int32)
        accepted_first = (
            jnp.zeros(batch, jnp.int32)
            .at[jnp.where(accepted, rank - 1, batch)]
            .set(jnp.arange(batch, dtype=jnp.int32), mode="drop", wrap_negative_indices=False)
        )
        packed = points.at[:, accepted_first].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        points = lax.dynamic_update_slice_in_dim(state.points, packed, state.filled, 1)
        return Filling(points, state.filled + rank[-1], state.batches + 1)

    def may_go_on(state: Filling) -> Array:
        return (state.filled < count) & (state.batches * batch < PROPOSALS_PER_DRAW * count)

    empty = Filling(jnp.zeros((len(noisy), count + batch)), jnp.int32(0), jnp.int32(0))
    points, filled, _ = repeat_while(may_go_on, add_batch, empty, busy_share=1 / 8)
    missing = jnp.arange(count) >= filled

    def fill_by_gibbs(state: tuple[Points, Array]) -> tuple[Points, Array]:
        ends = gibbs(gibbs_key, noisy, noise, support, count)
        return jnp.where(missing, ends, state[0]), jnp.bool_(False)

    state = (points[:, :count], filled < count)
    points, _ = repeat_while(lambda state: state[1], fill_by_gibbs, state, busy_share=1 / 256)
    return points, jnp.maximum(count - filled, 0)


def gibbs(key: Array, noisy: Array, noise: Noise, support: Support, count: int) -> Points:
    """The ends of `count` independent chains. A sweep that rounding carries outside is undone."""

    def sweep(number: Array, points: Points) -> Points:
        moved = support.sweep(variates.fold_in(key, number), points, noisy, noise)
        return jnp.where(support.contains(moved), moved, points)

    start = jnp.broadcast_to(support.start(noisy, noise), (len(noisy), count))
    return lax.fori_loop(0, SWEEPS, sweep, start)
