"""How a metric runs: as one program when it is traced, and otherwise as small ones on all cores.

The small programs take a column or a chunk, so few depend on the table's layout and compile anew.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64, with_x64
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart
from dpsynth_jax.table.encoding import in_threads

Sums = TypeVar("Sums")
MAX_CPU_CHUNK, ACCELERATOR_CHUNK_CELLS = 2**14, 2**26


def check_tables(*tables: Table) -> None:
    require_x64()
    layouts = {tuple((s.name, s.labelled) for s in table.domain.shapes) for table in tables}
    if len(layouts) > 1:
        raise InputError("The tables must be encoded with one schema, in one order of columns.")


def _is_traced(*inputs: Any) -> bool:
    # Under `jit` even a constant is staged; under `vmap` only the inputs show it.
    leaves = jax.device_put(False), *jax.tree.leaves(inputs)
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def namespace(*inputs: Any) -> Any:
    """NumPy for concrete arrays on a CPU, where it sorts far faster and compiles nothing."""
    return np if jax.default_backend() == "cpu" and not _is_traced(*inputs) else jnp


def each(function: Callable[[Any], Any], items: np.ndarray, *inputs: Any) -> Any:
    """`function` of each item, stacked. `inputs` are the arrays that it reads."""
    if _is_traced(*inputs):
        return jax.lax.map(function, items)
    xp = namespace()
    results = in_threads(with_x64(lambda item: jax.tree.map(xp.asarray, function(item))), items)
    return jax.tree.map(lambda *leaves: xp.stack(leaves), *results)


def fold_rows(
    step: Callable[..., Sums], sums: Sums, valid: Bool[Array, " rows"], *arrays: Array, width: int
) -> Sums:
    """`sums = step(sums, start, valid, *arrays)` over chunks of rows, up to the last valid one.

    `step` makes `width` numbers of a row. The last chunk slides back to fit, with the rows that it
    repeats marked invalid.
    """
    on_cpu = jax.default_backend() == "cpu"
    size = (
        np.clip(2**15 // width, 512, MAX_CPU_CHUNK) if on_cpu else ACCELERATOR_CHUNK_CELLS // width
    )
    size = min(int(size), len(valid))

    def add(index: Array, sums: Sums) -> Sums:
        start = jnp.minimum(index * size, len(valid) - size)
        mask, *chunks = (
            jax.lax.dynamic_slice_in_dim(rows, start, size, rows.ndim - 1)
            for rows in (valid, *arrays)
        )
        return step(sums, start, mask & (start + jnp.arange(size) >= index * size), *chunks)

    end = jnp.where(valid, jnp.arange(1, len(valid) + 1, dtype=jnp.int32), 0).max()
    return jax.lax.fori_loop(np.int32(0), -(-end // size), add, sums)


def tally(counts: Array, cells: Array, counted: Array) -> Array:
    """Add cells to `counts`, whose last place takes those that are not counted."""
    index = apart(jnp.where(counted, cells.astype(jnp.int32), len(counts) - 1))
    return counts.at[index].add(1, mode="promise_in_bounds", wrap_negative_indices=False)


def relative_error(value: Any, truth: Any) -> Array:
    """NaN where the truth is 0 and the value is not."""
    error = abs(value - truth) / jnp.where(truth == 0, jnp.nan, abs(truth))
    return jnp.where(value == truth, 0, error)
