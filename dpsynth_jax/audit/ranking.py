"""The nearest rows that a query has found so far. Every distance here is exact, in float64."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float64, Int32

from dpsynth_jax.audit.distance import Metric, tie_class
from dpsynth_jax.audit.tree import NO_ROW


class Ranking(NamedTuple):
    """Neighbours by squared distance and then by row number, the farthest first."""

    squared: Float64[Array, "*queries slots"]
    rows: Int32[Array, "*queries slots"]

    @classmethod
    def empty(cls, limit: Any, k: Any, slots: int) -> "Ranking":
        """Nothing comes before row -1 at distance 0, so the slots past `k` stay as they are."""
        is_used = lax.iota(np.int32, slots) < k
        rows = jnp.where(is_used, NO_ROW, -1).astype(np.int32)
        return cls(jnp.where(is_used, jnp.square(limit), 0.0), rows)

    def before(self, other: "Ranking") -> Array:
        return tie_class(self.squared) - (self.rows < other.rows) < tie_class(other.squared)

    def insert(self, new: "Ranking") -> "Ranking":
        beaten = new.before(self)
        next_is_beaten = jnp.append(beaten[1:], False)

        def merged(old: Array, new: Array) -> Array:
            return jnp.where(next_is_beaten, jnp.roll(old, -1), jnp.where(beaten, new, old))

        return Ranking(*map(merged, self, new))


def recheck(
    metric: Metric, points: Array, rows: Array, query: Array, own: Array, ranking: Ranking
) -> Ranking:
    """Bring into one query's ranking those rows of a tile that belong there."""
    squared = metric.squared(lambda column: query[column] - points[column])
    squared = jnp.where((rows == own) | (rows == NO_ROW), jnp.inf, squared)

    def best(squared: Array) -> Ranking:
        # Integers, because a CPU finds their minimum in vector registers.
        least = squared.view(np.int64).min().view(np.float64)
        is_tied = (tie_class(squared) == tie_class(least)) & (squared < jnp.inf)
        return Ranking(least, jnp.where(is_tied, rows, NO_ROW).min())

    def improves(state: tuple[Ranking, Array, Ranking]) -> Array:
        ranking, _, winner = state
        return winner.before(Ranking(ranking.squared[0], ranking.rows[0]))

    def move(state: tuple[Ranking, Array, Ranking]) -> tuple[Ranking, Array, Ranking]:
        ranking, squared, winner = state
        squared = lax.optimization_barrier(jnp.where(rows == winner.rows, jnp.inf, squared))
        return ranking.insert(winner), squared, best(squared)

    squared = lax.optimization_barrier(squared)
    return lax.while_loop(improves, move, (ranking, squared, best(squared)))[0]
