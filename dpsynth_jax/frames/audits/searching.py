"""The neighbour search from the host: NumPy orders the rows, and every core walks the tree."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array

from dpsynth_jax.audit.comparison import Neighbours, lockstep_plan
from dpsynth_jax.audit.distance import Metric
from dpsynth_jax.audit.ranking import Ranking
from dpsynth_jax.audit.search import Packet, k_nearest
from dpsynth_jax.audit.tree import LANES, Tree, build_tree, kd_order, power_above
from dpsynth_jax.precision import with_x64
from dpsynth_jax.table.rows import SMALL_BUCKETS, aligned_zeros, padded_size
from dpsynth_jax.threads import usable_cores

PACKETS_A_CALL = 400
# Every k up to this shares one program.
SLOTS = 5
_compiling = threading.Lock()


def plan(n_columns: int) -> tuple[int, int]:
    """As `lockstep_plan`, but a CPU takes the packets one by one."""
    return (LANES, 0) if jax.default_backend() == "cpu" else lockstep_plan(n_columns)


@functools.cache
def _kernel(slots: int, lockstep: int) -> Callable[..., tuple[Ranking, Array]]:
    @jax.jit
    def search(metric: Metric, tree: Tree, packets: Packet, k: Array) -> tuple[Ranking, Array]:
        # XLA aborts on the call below if an argument is unused, as weights are with only labels.
        used: Any = sum(leaf.ravel()[0] for leaf in jax.tree.leaves((metric, tree, packets, k)))
        return k_nearest(metric, tree, packets, k, slots, lockstep), used

    def as_one_function(*arguments: Any) -> tuple[Ranking, Array]:
        # XLA then emits the loops as machine code, where it would dispatch each small step.
        return set_xla_metadata(search(*arguments), xla_cpu_small_call="true", inlineable="false")

    return search if lockstep else jax.jit(as_one_function)


@functools.cache
def _workers(count: int, process: int) -> ThreadPoolExecutor:
    """XLA runs one thread's calls in turn. The threads are kept, since a search can take 3 ms."""
    return ThreadPoolExecutor(count)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    """Longer in the first axis. What is added is never touched, so it takes no memory."""
    result = aligned_zeros((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


class Index:
    """Some rows of a table in k-d order, which serve as queries or as the rows to search.

    Indexes whose `capacity` is in one size bucket share a compiled program.
    """

    def __init__(self, metric: Metric, points: np.ndarray, kept: np.ndarray, capacity: int) -> None:
        self.metric, self.table_size, self.n_rows = metric, len(kept), int(np.count_nonzero(kept))
        self.tile, self.lockstep = plan(len(points))
        if self.n_rows == len(kept):
            order = kd_order(metric, points, self.tile)
        else:
            rows = np.flatnonzero(kept)
            order = rows[kd_order(metric, points.take(rows, axis=1), self.tile)]
        self.rows = order.astype(np.int32).reshape(-1, LANES)
        self.capacity = padded_size(max(capacity, SMALL_BUCKETS[-1])) // self.tile
        self.tiles = aligned_zeros((self.capacity, len(points), self.tile), points.dtype)
        for column, values in enumerate(points):
            self.tiles[: len(order) // self.tile, column] = values[order].reshape(-1, self.tile)

    @with_x64
    def with_tree(self) -> "Index":
        """Ready to be searched, and not only to ask."""
        used = self.tiles[: self.rows.size // self.tile]
        tree = build_tree(self.metric, used, self.rows.ravel(), self.n_rows)
        parents = power_above(self.capacity)
        lengths = {"rough": self.capacity, "rows": self.capacity, "axes": parents, "cuts": parents}
        lengths |= {"lower": 2 * parents, "upper": 2 * parents}
        padded = {name: _padded(getattr(tree, name), length) for name, length in lengths.items()}
        fields: dict[str, Any] = vars(tree) | padded | {"points": self.tiles}
        self.tree = jax.device_put(Tree(**fields))
        return self

    @property
    def n_packets(self) -> int:
        return -(-self.n_rows // LANES)

    def start(
        self, tree: Tree, k: int, limit: float, others: bool, every: int = 1
    ) -> Callable[[], Neighbours]:
        """Begin a search. What it returns waits for the neighbours, by row of this index's table.

        With `others`, the tree is of the same table. `every` asks for only one packet in that many.
        """
        size, cores = (self.lockstep, 1) if self.lockstep else (PACKETS_A_CALL, usable_cores())
        kernel = _kernel(SLOTS if k <= SLOTS else power_above(k), self.lockstep)
        rows = self.rows[: self.n_packets : every]
        by_packet = self.tiles.reshape(*self.tiles.shape[:2], -1, LANES).swapaxes(1, 2)
        points = by_packet.reshape(-1, by_packet.shape[2], LANES)[::every]
        shape = (*rows.shape, k)
        found = Ranking(np.empty(shape), np.empty(shape, np.int32))  # type: ignore[arg-type]

        @with_x64
        def run(start: int, stop: int) -> None:
            own, limits = np.zeros((size, LANES), np.int32), np.full((size, LANES), -1.0)
            own[: stop - start], limits[: stop - start] = rows[start:stop], limit
            queries = points[start : start + size]
            queries = queries if len(queries) == size else _padded(queries, size)
            packets = Packet(queries, own if others else ~own, limits)  # type: ignore[arg-type]
            with _compiling:  # The call returns before its work is done.
                ranking, _ = kernel(self.metric, tree, packets, np.int32(k))
            for whole, part in zip(found, ranking, strict=True):
                whole[start:stop] = np.asarray(part)[: stop - start, :, :k]

        n_calls = min(-(-len(rows) // (size * cores)) * cores, len(rows))
        ends = [len(rows) * call // n_calls for call in range(n_calls + 1)]
        calls = _workers(cores, os.getpid()).map(run, ends[:-1], ends[1:])

        def finish() -> Neighbours:
            list(calls)
            return Neighbours.of(found, k).placed(rows.ravel(), self.table_size)

        return finish
