"""The tables of an audit as points, and the searches and tallies that the audits ask for."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32

from dpsynth_jax.audit.distance import Metric, namespace
from dpsynth_jax.audit.matching import HOLDOUT, ORIG, SYNTH, Tally, fingerprints, scrambled
from dpsynth_jax.audit.ranking import Ranking, recheck
from dpsynth_jax.audit.rates import share
from dpsynth_jax.audit.search import Packet, k_nearest
from dpsynth_jax.audit.tree import LANES, NO_ROW, build_tree, kd_order, tiles
from dpsynth_jax.pytree import pytree

# Up to here, a tree would take longer to compile than it saves.
FEW_ROWS = 4_096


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

    def placed(self, places: Any, n_rows: int) -> "Neighbours":
        """Moved to these rows of a table. Under JAX, a place past its end is dropped."""

        def moved(values: Any, blank: float) -> Any:
            xp = namespace(values)
            result = xp.full((n_rows, values.shape[1]), blank, values.dtype)
            if xp is jnp:
                return result.at[places].set(values, mode="drop")
            result[places] = values
            return result

        return Neighbours(moved(self.distances, np.nan), moved(self.rows, -1))


def lockstep_plan(n_columns: int) -> tuple[int, int]:
    """The rows in a tile, and the packets that walk at once. They bound the search's memory."""
    return (128, 16) if jax.default_backend() == "cpu" else (512, 2**17 // max(n_columns, 8))


def thinned(valid: Any, size: Any, salt: int = 0) -> Any:
    """A fixed pseudo-random choice of `size` valid rows, or all if there are fewer."""
    xp = namespace(valid)
    lots = xp.where(valid, scrambled(xp.arange(len(valid), dtype=np.uint64), salt), ~np.uint64(0))
    return valid & (lots <= xp.sort(lots)[xp.clip(size, 1, len(valid)) - 1])


def _by_brute_force(
    metric: Metric,
    queries: Array,
    asked: Array,
    points: Array,
    kept: Array,
    k: int,
    limit: Any,
    others: bool,
) -> tuple[Array, Ranking]:
    """Each answer's row, or NO_ROW for padding, and the answers."""
    places, rows = (jnp.where(m, jnp.arange(len(m), dtype=np.int32), NO_ROW) for m in (asked, kept))

    def search(query: tuple[Array, Array]) -> Ranking:
        return recheck(metric, points, rows, *query, Ranking.empty(limit, k, k))

    batch = math.gcd(len(places), 64)
    return places, jax.lax.map(search, (queries.T, places if others else ~places), batch_size=batch)


def _by_tree(
    metric: Metric,
    queries: Array,
    asked: Array,
    points: Array,
    kept: Array,
    k: int,
    limit: Any,
    others: bool,
) -> tuple[Array, Ranking]:
    tile, lockstep = lockstep_plan(len(points))
    order = kd_order(metric, points, tile, kept)
    tree = build_tree(metric, tiles(points, order, tile), order, kept.sum())

    n_packets = -(-len(asked) // LANES)
    lockstep = -(-n_packets // -(-n_packets // lockstep))
    order = kd_order(metric, queries, LANES, asked)
    order = jnp.pad(order, (0, -n_packets % lockstep * LANES)).astype(np.int32)
    is_asked = jnp.arange(len(order)) < asked.sum()
    own, limits = order if others else ~order, jnp.where(is_asked, limit, -1.0)
    packets = Packet(
        tiles(queries, order, LANES), own.reshape(-1, LANES), limits.reshape(-1, LANES)
    )
    return jnp.where(is_asked, order, NO_ROW), k_nearest(metric, tree, packets, k, k, lockstep)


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
        queries, points, asked = self.points[asking], self.points[among], self.valid[asking]
        kept = self.valid[among] if size is None else thinned(self.valid[among], size)
        method = _by_tree if points.shape[1] > FEW_ROWS else _by_brute_force
        places, ranking = method(
            self.metric, queries, asked, points, kept, k, limit, asking == among
        )
        return Neighbours.of(ranking, k).placed(places, len(asked))

    def ample_limit(self, side: int, size: Any, counted: Any, level: Any) -> Any:
        """How far rows must look among the others for this share of those `counted` to find one."""
        return np.inf
