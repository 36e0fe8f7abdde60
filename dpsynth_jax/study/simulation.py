"""Run one design many times: compiled, in batches that fit memory, on every device and core."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import with_x64
from dpsynth_jax.pumba.batching import per_release
from dpsynth_jax.threads import usable_cores

# Runs in a batch on each device, and the bytes that a batch may use where a device does not say.
CPU_BATCH, ACCELERATOR_BATCH = 500, 16_384
HOST_BYTES = 2**29
DEVICE_MEMORY_SHARE = 0.25


class Estimate(Protocol):
    """What a method returns. A `pumba.Posterior` is one."""

    @property
    def mean(self) -> Array: ...

    def interval(self, level: float) -> tuple[Array, Array]: ...


Method = Callable[[Array, Any], Estimate]


class Outcome(NamedTuple):
    """A method's results, with one row for each run and one column for each parameter."""

    estimate: Any
    lower: Any
    upper: Any
    truth: Any


@dataclasses.dataclass(frozen=True)
class Design:
    """All that is compiled in. Equal designs share a program."""

    generate: Callable[[Array, int], Any]
    release: Callable[[Array, Any, Array], Any]
    methods: tuple[tuple[str, Method], ...]
    truth: Callable[[Any], Any] | tuple[float, ...]
    n: int
    level: float

    @per_release
    def run(self, keys: Array, epsilon: Array) -> list[Outcome]:
        # Every method sees the same release and key, so their differences are paired.
        data_key, release_key, method_key = keys
        data = self.generate(data_key, self.n)
        released = self.release(release_key, data, epsilon)
        truth = jnp.ravel(jnp.asarray(self.truth(data) if callable(self.truth) else self.truth))
        outcomes = []
        for name, method in self.methods:
            result = method(method_key, released)
            if not hasattr(result, "interval"):
                raise InputError(f"Method {name!r} must return a Posterior or study.Limits.")
            estimate, lower, upper = map(jnp.ravel, (result.mean, *result.interval(self.level)))
            if len(estimate) != len(truth):
                raise InputError(
                    f"Method {name!r} gives {len(estimate)} parameters, but truth has {len(truth)}."
                )
            outcomes.append(Outcome(estimate, lower, upper, truth))
        return outcomes


@functools.partial(jax.jit, static_argnames=["design", "mesh", "batch"])
def _run_batch(
    key: Array, first: Array, epsilon: Array, design: Design, mesh: Mesh, batch: int
) -> list[Outcome]:
    shared, split = PartitionSpec(), PartitionSpec("runs")

    @jax.shard_map(mesh=mesh, in_specs=(split, shared, shared), out_specs=split, check_vma=False)
    def on_device(numbers: Array, key: Array, epsilon: Array) -> list[Outcome]:
        # A run's key follows from its number, so no result depends on how runs are batched.
        keys = jax.vmap(lambda number: jax.random.split(jax.random.fold_in(key, number), 3))(
            numbers
        )
        return jax.vmap(design.run, (0, None))(keys, epsilon)

    return on_device(first + jnp.arange(batch * mesh.size), key, epsilon)


class Simulator:
    """A design, compiled for the largest batch that fits in `memory` bytes on each device.

    `runs` are the numbers of this host's runs.
    """

    def __init__(self, key: Array, design: Design, runs: range, memory: int | None) -> None:
        devices = jax.local_devices()
        mesh = Mesh(np.array(devices), ("runs",))
        on_cpu = devices[0].platform == "cpu"
        # One CPU device leaves cores idle on small arrays, so batches also run side by side.
        self.workers = usable_cores() if on_cpu and len(devices) == 1 else 1
        if memory is None:
            limit = (devices[0].memory_stats() or {}).get("bytes_limit")
            memory = int(limit * DEVICE_MEMORY_SHARE) if limit else HOST_BYTES
        self.key, self.runs = jax.device_put(key, NamedSharding(mesh, PartitionSpec())), runs

        batch = CPU_BATCH if on_cpu else ACCELERATOR_BATCH
        batch = min(batch, -(-len(runs) // (len(devices) * self.workers)))
        while True:
            lowered = _run_batch.lower(self.key, np.int64(0), np.float64(1), design, mesh, batch)
            self.program = lowered.compile()
            needed = getattr(self.program.memory_analysis(), "temp_size_in_bytes", 0)
            if needed * self.workers <= memory or batch == 1:
                break
            batch = max(1, min(batch // 2, batch * memory // (needed * self.workers)))
        self.workers = max(1, min(self.workers, memory // max(needed, 1)))
        self.stride = batch * len(devices)

    def batches(self, epsilon: float) -> Iterator[list[Outcome]]:
        @with_x64
        def run_from(first: int) -> list[Outcome]:
            outcomes = self.program(self.key, np.int64(first), np.float64(epsilon))
            return jax.tree.map(lambda part: np.asarray(part)[: self.runs.stop - first], outcomes)

        with ThreadPoolExecutor(self.workers) as pool:
            yield from pool.map(run_from, self.runs[:: self.stride])
