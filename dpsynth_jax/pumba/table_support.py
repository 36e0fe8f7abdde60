"""The support of a table whose cells are not negative and add up to a public total."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dpsynth_jax.pumba import variates
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.supports import NON_NEGATIVE, Column, Points, Support


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Simplex(Support):
    n: Float[Array, ""]

    def contains(self, points: Points) -> Bool[Array, " draws"]:
        return (points >= 0).all(0)

    def start(self, noisy: Column, noise: Noise) -> Column:
        """The nearest table: every cell lowered by one amount, and stopped at zero."""
        descending = jnp.sort(noisy[:, 0])[::-1]
        cut = jnp.max((jnp.cumsum(descending) - self.n) / jnp.arange(1, len(noisy) + 1))
        return jnp.maximum(noisy - cut, 0)

    def propose(
        self, key: Array, noisy: Column, noise: Noise, count: int
    ) -> tuple[Points, Bool[Array, " draws"]]:
        """The largest cell takes what the others leave, and its noise's density decides."""
        cells_key, accept_key = variates.split(key)
        points, _ = NON_NEGATIVE.propose(cells_key, noisy, noise, count)
        largest = jnp.argmax(noisy)
        rest = self.n - points.at[largest].set(0).sum(0)
        errors = jnp.append(rest, jnp.clip(noisy[largest], 0, self.n)) - noisy[largest]
        log_kernels = noise[largest].log_kernel(errors)
        log_ratio = log_kernels[:-1] - log_kernels[-1]
        accepted = (rest >= 0) & (jnp.log(variates.uniform(accept_key, (count,))) < log_ratio)
        return points.at[largest].set(rest), accepted

    def sweep(self, key: Array, points: Points, noisy: Column, noise: Noise) -> Points:
        """Pair the cells at random, and split each pair's total anew by a Metropolis step."""
        order_key, value_key, accept_key = variates.split(key, 3)
        pairs = len(points) // 2
        order = jnp.argsort(variates.uniform(order_key, (len(points),)))
        first, second = order[: 2 * pairs].reshape(2, -1)
        both = points[first] + points[second]
        proposal = noise[first].truncated(noisy[first], 0, both)
        value = proposal.icdf(variates.uniform(value_key, both.shape))
        new, old = (
            noise[second].log_kernel(count - noisy[second])
            for count in (both - value, points[second])
        )
        accepted = (both > 0) & (jnp.log(variates.uniform(accept_key, both.shape)) < new - old)
        value = jnp.where(accepted, value, points[first])
        return points.at[first].set(value).at[second].set(both - value)
