"""The neighbour search from the host: NumPy orders the rows, and every core walks the tree."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

from dpsynth_jax.audit.comparison import Neighbours, lockstep_plan
from dpsynth_jax.audit.distance import Metric
from dpsynth_jax.audit.ranking import Ranking
from dpsynth_jax.audit.search import Packet, k_nearest
from dpsynth_jax.audit.tree import LANES, Tree, build_tree, kd_order, power_above, tiles
from dpsynth_jax.precision import with_x64
from dpsynth_jax.table.encoding import in_threads
from dpsynth_jax.table.rows import SMALL_BUCKETS, padded_buffer, padded_size

PACKETS_A_CALL = 128
# Every k up to this shares one program.
SLOTS = 5
_compiling = threading.Lock()


def plan(n_columns: int) -> tuple[int, int]:
    """As `lockstep_plan`, but a CPU takes the packets one by one."""
    return (LANES, 0) if jax.default_backend() == "cpu" else lockstep_plan(n_columns)


@functools.cache
def _kernel(slots: int, lockstep: int) -> Callable[..., Ranking]:
    def search(*arguments: Any) -> Ranking:
        # A closure, because XLA aborts on such a call if it has an unused parameter.
        found = jax.jit(lambda: k_nearest(*arguments, slots, lockstep))()  # type: ignore[call-arg]
        if lockstep:
            return found
        # XLA then emits the loops as one function, where it would dispatch each small step.
        return set_xla_metadata(found, xla_cpu_small_call="true", inlineable="false")

    return jax.jit(search)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    """Longer in the first axis. What is added is never touched, so it takes no memory."""
    size = length * array[0].size
    result = padded_buffer(1, size * array.itemsize // 8)[0].view(array.dtype)[:size]
    result = result.reshape(length, *array.shape[1:])
    result[: len(array)] = array
    return result


class Index:
    """Some rows of a table in k-d order, which serve as queries or as the rows to search.

    Indexes whose `capacity` is in one size bucket share a compiled program.
    """

    def __init__(self, metric: Metric, points: np.ndarray, kept: np.ndarray, capacity: int) -> None:
        self.metric, self.table_size, self.n_rows = metric, len(kept), np.count_nonzero(kept)
        self.tile, self.lockstep = plan(len(points))
        if self.n_rows == len(kept):
            order = kd_order(metric, points, self.tile)
        else:
            rows = np.flatnonzero(kept)
            order = rows[kd_order(metric, points.take(rows, axis=1), self.tile)]
        self.rows = order.astype(np.int32).reshape(-1, LANES)
        self.capacity = padded_size(max(capacity, SMALL_BUCKETS[-1])) // self.tile
        self.tiles = _padded(tiles(points, order, self.tile), self.capacity)

    @functools.cached_property
    @with_x64
    def tree(self) -> Tree:
        used = self.tiles[: self.rows.size // self.tile]
        tree = build_tree(self.metric, used, self.rows.ravel(), self.n_rows)
        parents = power_above(self.capacity)
        lengths = {"rough": self.capacity, "rows": self.capacity, "axes": parents, "cuts": parents}
        lengths |= {"lower": 2 * parents, "upper": 2 * parents}
        padded = {name: _padded(getattr(tree, name), length) for name, length in lengths.items()}
        return jax.device_put(Tree(**vars(tree) | padded | {"points": self.tiles}))

    @property
    def n_packets(self) -> int:
        return -(-self.n_rows // LANES)

    def search(self, tree: Tree, k: int, limit: float, others: bool, every: int = 1) -> Neighbours:
        """The neighbours of this index's rows, by row of its table.

        With `others`, the tree is of the same table. `every` asks for only one packet in that many.
        """
        shape, size = (self.table_size, k), self.lockstep or PACKETS_A_CALL
        distances, rows = np.full(shape, np.nan), np.full(shape, -1, np.int32)
        packets = self.tiles.reshape(*self.tiles.shape[:2], -1, LANES)
        kernel = _kernel(SLOTS if k <= SLOTS else power_above(k), self.lockstep)

        @with_x64
        def run(batch: np.ndarray) -> None:
            padded = np.pad(batch, (0, size - len(batch)))
            tile, part = np.divmod(padded, packets.shape[2])
            own, limits = self.rows[padded], np.full((size, LANES), -1.0)
            limits[: len(batch)] = limit
            queries = Packet(packets[tile, :, part], own if others else ~own, limits)
            with _compiling:  # The call returns before its work is done.
                ranking = kernel(self.metric, tree, queries, np.int32(k))
            found = Neighbours.of(Ranking(*(np.asarray(a)[: len(batch)] for a in ranking)), k)
            asked = own[: len(batch)].ravel()
            distances[asked], rows[asked] = found.distances, found.rows

        asked = np.arange(0, self.n_packets, every)
        cores = 1 if self.lockstep else os.cpu_count() or 1
        in_threads(run, np.array_split(asked, -(-len(asked) // (size * cores)) * cores))
        return Neighbours(distances, rows)  # type: ignore[arg-type]
