"""The processes of a `jax.distributed` job, which all make the same calls in the same order."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpsynth_jax.errors import HostError, InputError

HEARTBEAT_SECONDS = 30


def _exchange(array: np.ndarray) -> np.ndarray:
    from jax.experimental.multihost_utils import process_allgather

    try:
        return np.asarray(process_allgather(array))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise HostError(f"Lost the connection to another process of this job: {cause}") from None


def join_job(coordinator: str | None, count: int | None, index: int | None) -> None:
    """Start `jax.distributed`. Without a `coordinator`, it reads Slurm's variables."""
    if coordinator is None and "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError("--slurm is for tasks that srun started.")
    # Left alone, JAX would catch the signal to stop, and go on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            # Only the named address listens, and no cloud service is asked who else there is.
            coordinator_bind_address=coordinator,
            cluster_detection_method="deactivate" if coordinator else "slurm",
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except (RuntimeError, ValueError) as error:
        raise HostError(f"Cannot join the other processes: {error}") from None


def _is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


@dataclasses.dataclass(frozen=True)
class Hosts:
    """This is process `index` of `count`. The first one leads: only its noise is ever used."""

    index: int = 0
    count: int = 1

    @classmethod
    def of_job(cls) -> "Hosts":
        return cls(jax.process_index(), jax.process_count())

    @property
    def leads(self) -> bool:
        return self.index == 0

    def share(self, size: int) -> range:
        """This host's run of `size` items. The runs in order make up the whole."""
        return range(size * self.index // self.count, size * (self.index + 1) // self.count)

    def gather(self, data: bytes, failed: bool = False) -> list[bytes]:
        """Every host's data. One that has `failed` sends the cause, and the others raise it."""
        if self.count == 1:
            return [data]
        heads = _exchange(np.array([len(data), failed], np.int32))
        # Few distinct lengths, since each is compiled.
        padded = np.zeros(max(2 ** int(heads[:, 0].max()).bit_length(), 2**12), np.uint8)
        padded[: len(data)] = np.frombuffer(data, np.uint8)
        rows = zip(_exchange(padded), heads[:, 0], strict=True)
        parts = [row[:length].tobytes() for row, length in rows]
        if heads[:, 1].any() and not failed:
            first = heads[:, 1].argmax()
            raise HostError(f"Process {first} failed: {parts[first].decode()}")
        return parts

    def concatenate(self, array: np.ndarray) -> np.ndarray:
        """Every host's rows, all of one shape and type."""
        flat = np.frombuffer(bytearray().join(self.gather(array.tobytes())), array.dtype)
        return flat.reshape(-1 if flat.size else self.count * len(array), *array.shape[1:])

    def stack(self, array: Any) -> np.ndarray:
        return self.concatenate(np.asarray(array)[None])

    def total(self, counts: Any) -> np.ndarray:
        return self.stack(counts).sum(axis=0)

    def from_leader(self, tree: Any) -> Any:
        """The leader's values for a pytree of arrays that has the same shapes on every host."""
        if self.count == 1:
            return tree
        leaves, structure = jax.tree.flatten(tree)
        arrays = [np.asarray(jax.random.key_data(a) if _is_key(a) else a) for a in leaves]
        data = self.gather(b"".join(a.tobytes() for a in arrays) if self.leads else b"")[0]
        start, shared = 0, []
        for leaf, array in zip(leaves, arrays, strict=True):
            value: Any = np.frombuffer(data, array.dtype, array.size, start).reshape(array.shape)
            start += array.nbytes
            if _is_key(leaf):
                value = jax.random.wrap_key_data(value, impl=jax.random.key_impl(leaf))
            shared.append(value)
        return jax.tree.unflatten(structure, shared)

    def require_same(self, settings: Sequence[Any], what: str) -> None:
        if self.count > 1 and len(set(self.gather(repr(settings).encode()))) > 1:
            raise InputError(f"The processes of this job were not all given the same {what}.")

    @contextlib.contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error on one host ends the block on all, instead of leaving the others waiting."""
        try:
            yield
        except Exception as error:
            if not (isinstance(error, HostError) or hasattr(error, "reached_all_hosts")):
                self.gather((str(error) or type(error).__name__).encode(), failed=True)
                vars(error)["reached_all_hosts"] = True
            raise
        self.gather(b"")


ALONE = Hosts()
