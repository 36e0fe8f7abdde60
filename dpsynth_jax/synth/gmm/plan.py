"""How many rounds and components a budget can afford. It reads public and noised values only."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float64, Int64

# With K="auto": the slots, and the number of components that the plan assumes.
AUTO_CAPACITY, AUTO_NOMINAL = 24, 6
SPARE_COMPONENTS = 8
# The last round gets this share of the budget, and that of every round that was not needed.
LAST_SHARE = 0.35
# Rounds grow as this over the root of the error. Explorers are few enough for this error in each.
ROUNDS_FACTOR, EXPLORER_ERROR = 0.9, 0.7
LEAST_EXPLORING, SURVIVING = 3, 0.7
# With fewer components or more noise, none may be left for the rows beside a spike.
SPIKE_COMPONENTS, SPIKE_ERROR = 8, 1e-3


def capacity_for(wanted: int | None) -> int:
    if wanted is None:
        return AUTO_CAPACITY
    return 1 if wanted == 1 else 2 * wanted + SPARE_COMPONENTS


def _count(value: Array, least: Array | int, most: Array | int) -> Array:
    return jnp.fmin(jnp.fmax(jnp.rint(value), least), most).astype(jnp.int64)


class Plan(NamedTuple):
    """At most `rounds` rounds: the first `exploring` have `explorers` components, the rest `kept`.

    Each but the last gets `share` of the budget. `on_spikes` lets components start narrow.
    """

    rounds: Int64[Array, ""]
    exploring: Int64[Array, ""]
    explorers: Int64[Array, ""]
    kept: Int64[Array, ""]
    share: Float64[Array, ""]
    on_spikes: Bool[Array, ""]

    @classmethod
    def build(cls, error: Array, wanted: int | None, max_iter: int) -> "Plan":
        """`error` is the noise in the mean score of all rows, were the budget spent at once."""
        nominal, capacity = wanted or AUTO_NOMINAL, capacity_for(wanted)
        rounds = _count(ROUNDS_FACTOR / jnp.sqrt(error), min(2, max_iter), max_iter)
        share = (1 - LAST_SHARE) / jnp.maximum(rounds - 1, 1).astype(float)
        affordable = EXPLORER_ERROR * jnp.sqrt(share) / error
        kept = _count(2 * affordable, 1, wanted or capacity)
        exploring = jnp.minimum(rounds // 2, LEAST_EXPLORING + int(math.log2(nominal)))
        explorers = _count(affordable, jnp.minimum(kept, nominal), capacity)
        on_spikes = (kept >= SPIKE_COMPONENTS) & (error < SPIKE_ERROR)
        return cls(rounds, exploring, explorers, kept, share, on_spikes)

    def counts_after(
        self, index: Array, is_last: Bool[Array, ""], wanted: int | None
    ) -> tuple[Array, Array]:
        """After a round, components are merged down to the first count, then split to the second.

        While exploring, that moves the least useful ones to where they may be of use.
        """
        to_go, nominal = self.exploring - 1 - index, wanted or AUTO_NOMINAL
        survivors = _count(
            SURVIVING * self.explorers, jnp.minimum(self.kept, nominal), self.explorers
        )
        most = jnp.select([to_go > 1, to_go > 0], [survivors, self.explorers], self.kept)
        least = 1 if wanted is None else jnp.where(is_last, wanted, self.kept)
        return most, jnp.where(to_go > 1, self.explorers, least)
