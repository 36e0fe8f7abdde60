"""The one way in which rows are touched: summing an integer statistic over chunks of them.

A mechanism is a state, a `statistic(state, chunk)` that is a bounded integer and adds over rows,
and an `update(key, state, sums)` that hands the sums to `privacy/` and to nothing else.

Only `sum_rows` and `map_rows` may read a table's rows, and no result may depend on its padded
length. `table.streaming` finds them by the names of their inner functions, and runs them over a
table that is larger than memory.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Int32, Int64, Key

from dpsynth_jax.table.rows import WEIGHT_BITS, Table

State = TypeVar("State")
Plan = TypeVar("Plan")


def chunk_rows(cells_per_row: int) -> int:
    """Rows to handle at once: a cache's worth on a CPU, enough to fill an accelerator."""
    cells = 2**18 if jax.default_backend() == "cpu" else 2**25
    return max(2 ** (cells // max(cells_per_row, 1)).bit_length() // 2, 256)


def _chunk(table: Table, index: Array, size: int) -> Table:
    """The last chunk slides back to fit, and masks the rows that it shares with the one before."""
    start = jnp.minimum(index * size, len(table.valid) - size)
    values, valid, weights, areas = jax.tree.map(
        lambda rows: jax.lax.dynamic_slice_in_dim(rows, start, size, axis=rows.ndim - 1),
        (table.values, table.valid, table.weights, table.areas),
    )
    valid &= start + jnp.arange(size) >= index * size
    first_row = start if table.first_row is None else table.first_row + start
    return Table(values, valid, table.domain, weights, areas, first_row)


def _chunking(table: Table, cells_per_row: int | None) -> tuple[int, int]:
    """The size and the number of chunks."""
    n_columns, n_rows = table.values.shape
    size = min(chunk_rows(cells_per_row or n_columns), n_rows)
    return size, -(-n_rows // max(size, 1))


def _chunks_in_use(table: Table, size: int, n_chunks: int) -> Array | int:
    """Those up to the last valid row, so that the padding of a size bucket costs no time."""
    if n_chunks <= 1:
        return n_chunks
    valid = jnp.pad(table.valid, (0, n_chunks * size - len(table.valid)))
    is_used = valid.reshape(n_chunks, size).any(axis=1)
    return jnp.where(is_used, np.arange(1, n_chunks + 1), 0).max()


def sum_rows(
    statistic: Callable[[Table], Any], table: Table, cells_per_row: int | None = None
) -> Any:
    """Add up `statistic(chunk)` in 64 bits. It must ignore the rows that are not `valid`.

    It need not know of weights: it is summed for each of their binary digits.
    """
    size, n_chunks = _chunking(table, cells_per_row)
    statistic = jax.jit(statistic)  # Traced once, for its shape and for the loop.

    def summed_over_rows(table: Table) -> Any:
        digits = 1 if table.weights is None else WEIGHT_BITS

        def part(index: Array) -> Any:
            if table.weights is None:
                return statistic(_chunk(table, index, size))
            chunk, digit = _chunk(table, index // digits, size), index % digits
            assert chunk.weights is not None
            valid = chunk.valid & ((chunk.weights >> digit) & 1 == 1)
            chunk = dataclasses.replace(chunk, valid=valid, weights=None)
            # Whole weights leave the low digits empty.
            nothing = jax.tree.map(jnp.zeros_like, statistic.eval_shape(chunk))
            sums = jax.lax.cond(valid.any(), lambda: statistic(chunk), lambda: nothing)
            return jax.tree.map(lambda each: each.astype(jnp.int64) << digit, sums)

        def add(index: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, part(index))

        shapes = jax.eval_shape(part, jnp.int64(0))
        zeros = jax.tree.map(lambda sums: jnp.zeros(sums.shape, jnp.int64), shapes)
        return jax.lax.fori_loop(0, _chunks_in_use(table, size, n_chunks) * digits, add, zeros)

    return jax.jit(summed_over_rows)(table)


def count_rows(table: Table) -> Int64[Array, ""]:
    return sum_rows(lambda chunk: chunk.valid.sum(dtype=jnp.int32), table, cells_per_row=1)


def map_rows(
    function: Callable[[Table], Array], table: Table, cells_per_row: int | None = None
) -> Table:
    """The table with `function(chunk)` for its values, such as codes that later passes read faster.

    Each row's result must follow from that row and its position alone.
    """
    size, n_chunks = _chunking(table, cells_per_row)
    function = jax.jit(function)

    def mapped_over_rows(table: Table) -> Array:
        def part(index: Array) -> Array:
            return function(_chunk(table, index, size))

        def fill(index: Array, values: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(values, part(index), index * size, axis=1)

        shape = jax.eval_shape(part, jnp.int64(0))
        zeros = jnp.zeros((shape.shape[0], len(table.valid)), shape.dtype)
        return jax.lax.fori_loop(0, n_chunks, fill, zeros)

    return dataclasses.replace(table, values=jax.jit(mapped_over_rows)(table))


def repeat_passes(
    keys: Key[Array, " passes"],
    state: State,
    table: Table,
    *,
    plan: Callable[[State], Plan],
    prepare: Callable[[Plan], Any],
    statistic: Callable[[Any, Table], Array],
    update: Callable[[Array, State, Array], State],
    unfinished: Callable[[State], Array],
) -> State:
    """Run a mechanism of several passes, one for each key at most.

    The statistic sees only what `prepare` makes of the state's `plan`. So while the plan stays the
    same, so do the sums, and the rows are not read again.
    """

    def count(planned: Plan) -> Array:
        prepared = prepare(planned)
        return sum_rows(lambda chunk: statistic(prepared, chunk), table)

    def step(carry: tuple) -> tuple:
        index, state, earlier, sums = carry
        planned = plan(state)
        changes = jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), planned, earlier))
        stale = jnp.stack([index == 0, *changes]).any()
        sums = jax.lax.cond(stale, lambda: counted(planned), lambda: sums)
        return index + 1, update(keys[index], state, sums), planned, sums

    counted = jax.jit(count)
    zeros = jnp.zeros(counted.eval_shape(plan(state)).shape, jnp.int64)
    start = jnp.int32(0), state, plan(state), zeros
    return jax.lax.while_loop(lambda c: (c[0] < len(keys)) & unfinished(c[1]), step, start)[1]


def apart(values: State) -> State:
    """Keep XLA from fusing across this point.

    On a CPU, one look-up or reshape in a fused loop stops the rest of it from being vectorised.
    """
    if jax.default_backend() != "cpu":
        return values
    # JAX 0.10 drops a plain barrier before it fuses. A loop that never runs holds in all versions.
    never = jax.lax.optimization_barrier(False)
    return jax.lax.while_loop(lambda _: never, lambda v: jax.tree.map(lambda a: a + 1, v), values)


def _flat(index: Int[Array, "columns rows"], width: int) -> Int32[Array, "columns rows"]:
    return index.astype(jnp.int32) + np.arange(len(index), dtype=np.int32)[:, None] * width


def take(tables: Array, index: Int[Array, "columns rows"]) -> Array:
    """Look each column's indices up in its own row of `tables`. They must be in range."""
    flat = tables.reshape(-1).at[_flat(index, tables.shape[1])]
    return flat.get(mode="promise_in_bounds", wrap_negative_indices=False)


def histogram(
    cells: Int[Array, "columns rows"], counted: Bool[Array, "*#columns rows"], size: int
) -> Int32[Array, "columns size"]:
    """Count each column's cells, which must lie in [0, size)."""
    index = _flat(jnp.where(counted, cells, size), size + 1)
    index = apart(index).ravel()
    counts = jnp.zeros(len(cells) * (size + 1), jnp.int32)
    counts = counts.at[index].add(1, mode="promise_in_bounds", wrap_negative_indices=False)
    return counts.reshape(-1, size + 1)[:, :size]
