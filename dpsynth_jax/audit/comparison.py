"""The tables of an audit as points, and the searches and tallies that the audits ask for."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32

from dpsynth_jax.audit.distance import Metric, namespace
from dpsynth_jax.audit.matching import HOLDOUT, ORIG, SYNTH, Tally, fingerprints, scrambled
from dpsynth_jax.audit.ranking import Ranking
from dpsynth_jax.audit.rates import share
from dpsynth_jax.audit.search import Packet, k_nearest
from dpsynth_jax.audit.tree import LANES, NO_ROW, build_tree, kd_order, tiles
from dpsynth_jax.pytree import pytree


@pytree
class Neighbours:
    """The nearest first, and of tied rows the earlier.

    Where there are too few, the row is -1 and the distance infinite. For a row that was not asked
    about, such as padding, the distances are NaN.
    """

    distances: Float64[Array, "rows k"]
    rows: Int32[Array, "rows k"]

    @classmethod
    def of(cls, ranking: Ranking, k: int) -> "Neighbours":
        xp = namespace(ranking.rows)
        squared, rows = (part[..., k - 1 :: -1].reshape(-1, k) for part in ranking)
        is_found = rows != NO_ROW
        return cls(xp.where(is_found, xp.sqrt(squared), np.inf), xp.where(is_found, rows, -1))


def lockstep_plan(n_columns: int) -> tuple[int, int]:
    """The rows in a tile, and the packets that walk at once. They bound the search's memory."""
    return (128, 16) if jax.default_backend() == "cpu" else (512, 2**17 // max(n_columns, 8))


def thinned(valid: Any, size: Any, salt: int = 0) -> Any:
    """A fixed pseudo-random choice of `size` valid rows, or all if there are fewer."""
    xp = namespace(valid)
    lots = xp.where(valid, scrambled(xp.arange(len(valid), dtype=np.uint64), salt), ~np.uint64(0))
    return valid & (lots <= xp.sort(lots)[xp.clip(size, 1, len(valid)) - 1])


class Comparison:
    """`points` and `valid` hold the synthetic table, the original, and a holdout if there is one.

    This class can be traced. The front door's subclass answers the same questions from the host.
    """

    def __init__(self, metric: Metric, points: list, valid: list) -> None:
        self.metric, self.points, self.valid = metric, points, valid
        self.sizes = [side.sum() for side in valid]
        self.ratio = share(self.sizes[SYNTH], self.sizes[ORIG])
        self.has_holdout = len(points) > HOLDOUT

    @functools.cached_property
    def tally(self) -> Tally:
        keys = fingerprints(jnp.concatenate(self.points, axis=1), range(len(self.points[0])))
        groups = jnp.unique(keys, return_inverse=True, size=len(keys))[1]
        sides = jnp.split(groups, np.cumsum([len(side) for side in self.valid[:-1]]))
        # Padding goes to a last group, which counts nothing.
        pairs = list(zip(sides, self.valid, strict=True))
        counts = [jnp.bincount(side, 1 * valid, length=len(keys) + 1) for side, valid in pairs]
        sides = [jnp.where(valid, side, len(keys)) for side, valid in pairs]
        return Tally(sides, counts, self.ratio)

    def search(
        self, asking: int, among: int, k: int = 1, *, size: Any = None, limit: Any = np.inf
    ) -> Neighbours:
        """For each row of one table, its neighbours within `limit` in another, thinned to `size`.

        Within one table, a row is not its own neighbour.
        """
        metric, queries, points = self.metric, self.points[asking], self.points[among]
        tile, lockstep = lockstep_plan(len(points))
        kept = self.valid[among] if size is None else thinned(self.valid[among], size)
        order = kd_order(metric, points, tile, kept)
        tree = build_tree(metric, tiles(points, order, tile), order, kept.sum())

        n_packets = -(-queries.shape[1] // LANES)
        lockstep = -(-n_packets // -(-n_packets // lockstep))
        order = kd_order(metric, queries, LANES, self.valid[asking])
        order = jnp.pad(order, (0, -n_packets % lockstep * LANES)).astype(np.int32)
        is_asked = jnp.arange(len(order)) < self.sizes[asking]
        own, limits = order if asking == among else ~order, jnp.where(is_asked, limit, -1.0)
        packets = Packet(
            tiles(queries, order, LANES), *(a.reshape(-1, LANES) for a in (own, limits))
        )
        found = Neighbours.of(k_nearest(metric, tree, packets, k, k, lockstep), k)

        def by_row(values: Array, blank: float) -> Array:
            result = jnp.full((queries.shape[1], k), blank, values.dtype)
            return result.at[jnp.where(is_asked, order, NO_ROW)].set(values, mode="drop")

        return Neighbours(by_row(found.distances, np.nan), by_row(found.rows, -1))

    def ample_limit(self, side: int, size: Any, counted: Any, level: Any) -> Any:
        """How far rows must look among the others for this share of those `counted` to find one."""
        return np.inf
