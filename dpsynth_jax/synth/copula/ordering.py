"""Order unordered categories so that they line up with the other columns."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, measure
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.synth.copula import latents
from dpsynth_jax.synth.copula.latents import MAX_SCORE
from dpsynth_jax.synth.copula.moments import Moments

# Categories can follow other categories only once those have an order.
ROUNDS = 2
POWER_STEPS = 16


def _placement(sums: Array, counts: Array, sd: Array) -> Array:
    """One column's categories along the direction in which their mean scores differ most."""
    centred = sums - counts[:, None] * sums.sum(axis=0) / counts.sum()
    # Dividing by the count gives mean scores; the ridge sends rare, noisy ones to the middle.
    weight = counts / (counts**2 + (3 * sd / MAX_SCORE) ** 2 + 1)
    scatter = centred.T @ (weight[:, None] * centred)

    def power_step(_: int, direction: Array) -> Array:
        direction = scatter @ direction
        return direction / (abs(direction).max() + 1e-300)

    start = scatter[jnp.argmax(jnp.diag(scatter))]
    return weight * (centred @ jax.lax.fori_loop(0, POWER_STEPS, power_step, start))


def order_leaves(
    key: Key[Array, ""], moments: Moments, columns: Columns, cost: Cost, neighbours: Neighbours
) -> tuple[Int32[Array, "columns leaves"], Spending]:
    """Each column's leaves from low to high, in ROUNDS rounds.

    A round sums the other columns' scores within each category. For each unordered column, a row
    adds one vector of scores within +-MAX_SCORE to one category.
    """
    domain = columns.domain
    unordered, owners = latents.unordered_columns(domain), latents.owners(domain)
    n_levels = latents.n_levels(domain)
    counts = columns.counts[unordered, :n_levels]
    is_other = (unordered[:, None] != owners)[:, None, :]
    sensitivity = neighbours.grouped_sums(int(is_other.sum()), MAX_SCORE)
    identity = latents.natural_order(columns)
    # The other sums are zero in any table, and most of the time would go into their noise.
    sizes = np.array([domain.shapes[column].size for column in unordered])
    measured = np.flatnonzero(is_other & (np.arange(n_levels) <= sizes[:, None])[..., None])

    def improve(placement: Array, key: Array) -> tuple[Array, Spending]:
        sums = moments.by_category(latents.leaf_scores(columns, arrange(placement)))
        noisy = measure(key, sums.ravel()[measured], sensitivity, cost * (1 / ROUNDS))
        answers = jnp.zeros(sums.size).at[measured].set(noisy.value * 1.0).reshape(sums.shape)
        sd = jnp.sqrt(noisy.noise.variance)
        placement = jax.vmap(_placement, (0, 0, None))(answers, counts, sd)
        return placement, noisy.spending

    def arrange(placement: Array) -> Array:
        ranked = jnp.argsort(placement, axis=1).astype(jnp.int32)
        return identity.at[unordered, :n_levels].set(ranked)

    placement, spending = jax.lax.scan(improve, -counts, jax.random.split(key, ROUNDS))
    return arrange(placement), spending
