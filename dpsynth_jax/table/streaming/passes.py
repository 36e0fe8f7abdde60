"""One pass over a spilled table: a compiled kernel on each block, on every device and core."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from dpsynth_jax.hosts import Hosts
from dpsynth_jax.precision import with_x64
from dpsynth_jax.table.rows import aligned_zeros
from dpsynth_jax.table.streaming.spill import Store
from dpsynth_jax.threads import in_turn, usable_cores

Kernel = Callable[..., Sequence[Any]]
SPLIT, SHARED = PartitionSpec("blocks"), PartitionSpec()


@dataclasses.dataclass(frozen=True, eq=False)
class Blocks:
    """This host's part of a table, as `count` blocks of one length."""

    count: int
    store: Store
    hosts: Hosts


@dataclasses.dataclass(frozen=True, eq=False)
class Spilled:
    """Stands in a `Table` for an array of rows. `fill(index, out)` writes one block of them."""

    shape: tuple[int, ...]
    dtype: Any
    fill: Callable[[int, np.ndarray], None]
    blocks: Blocks

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def block_rows(n_columns: int) -> int:
    """Long enough that dispatch costs nothing, and on a CPU short enough to stay near the cache."""
    cells = 2**21 if jax.default_backend() == "cpu" else 2**25
    return max(2 ** (cells // max(n_columns, 16)).bit_length() // 2, 4_096)


@functools.lru_cache(maxsize=256)
def _on_devices(kernel: Kernel, is_spilled: tuple[bool, ...], mesh: Mesh) -> Callable[..., Any]:
    """`kernel` on a block for each device, added to that device's `sums` if there are any."""

    def on_device(sums: list, *inputs: Any) -> list:
        results = kernel(*(x[0] if one else x for x, one in zip(inputs, is_spilled, strict=True)))
        return [r[None] + s for r, s in zip(results, sums or [0] * len(results), strict=True)]

    specs = SPLIT, *(SPLIT if one else SHARED for one in is_spilled)
    mapped = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=SPLIT, check_vma=False)
    return jax.jit(mapped, donate_argnums=0)


class Pass:
    """`inputs` are the kernel's arguments: a Spilled one stands for each of its blocks in turn."""

    def __init__(self, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        is_spilled = tuple(isinstance(each, Spilled) for each in inputs)
        self._blocks: Blocks = inputs[is_spilled.index(True)].blocks
        self._mesh, self._outputs = Mesh(np.array(jax.local_devices()), ("blocks",)), outputs
        self._split = NamedSharding(self._mesh, SPLIT)
        self._program = _on_devices(kernel, is_spilled, self._mesh)
        arrays = [None if one else x for x, one in zip(inputs, is_spilled, strict=True)]
        arrays = self._blocks.hosts.from_leader(arrays)
        arrays = jax.device_put(arrays, NamedSharding(self._mesh, SHARED))
        self._inputs = [x if a is None else a for x, a in zip(inputs, arrays, strict=True)]
        self._starts = range(0, self._blocks.count, self._mesh.size)
        # One thread reads while another's block is on the devices. A CPU needs one for each core.
        self._idle: list[tuple[list, list]] = []
        self._threads = usable_cores() if jax.default_backend() == "cpu" else 2

    def _buffer(self, like: Any) -> np.ndarray:
        return aligned_zeros((self._mesh.size, *like.shape), like.dtype)

    @with_x64
    def _run(self, start: int, adds: bool) -> list:
        try:
            buffers, sums = self._idle.pop()
        except IndexError:
            buffers = [self._buffer(x) if isinstance(x, Spilled) else None for x in self._inputs]
            sums = jax.device_put([self._buffer(x) for x in self._outputs if adds], self._split)
        arguments = list(self._inputs)
        for place, buffer in enumerate(buffers):
            if buffer is not None:
                for device in range(len(buffer)):
                    if start + device < self._blocks.count:
                        self._inputs[place].fill(start + device, buffer[device, ...])
                    else:
                        buffer[device] = 0  # No row of it is valid.
                arguments[place] = jax.device_put(buffer, self._split)
        # The devices may be reading the buffers themselves, so those wait until they are done.
        results = jax.block_until_ready(self._program(sums, *arguments))
        kept = [] if adds else [np.array(result) for result in results]
        self._idle.append((buffers, results if adds else []))
        return kept

    def _results(self, adds: bool) -> Iterator[list]:
        # The first block runs alone, so that it compiles once.
        yield from (self._run(start, adds) for start in self._starts[:1])
        yield from in_turn(lambda start: self._run(start, adds), self._starts[1:], self._threads)

    def summed(self) -> list[np.ndarray]:
        """The kernel's results, added over every host's blocks."""
        for _ in self._results(adds=True):
            pass
        totals = [np.zeros(output.shape, output.dtype) for output in self._outputs]
        for _, sums in self._idle:
            for total, part in zip(totals, sums, strict=True):
                total += np.asarray(part).sum(axis=0)
        return [self._blocks.hosts.total(total) for total in totals]

    def mapped(self) -> list[Spilled]:
        """The kernel's one result for each block, spilled in its turn."""
        store, (output,) = self._blocks.store, self._outputs
        receipts = [store.put(block) for (group,) in self._results(adds=False) for block in group]

        def fill(index: int, out: np.ndarray) -> None:
            out[...] = store.get(receipts[index])

        return [Spilled(output.shape, output.dtype, fill, self._blocks)]
