"""The rows that a metric reads, and the few steps that NumPy and JAX take differently.

Each metric is written once, over an array namespace `xp`. Given `Table`s it is one compiled JAX
program. Given `Rows` on the host it runs in NumPy on every core: on a CPU that is quicker, copies
no table and compiles nothing.
"""

import dataclasses
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from threadpoolctl import ThreadpoolController

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.pytree import static
from dpsynth_jax.table import Table
from dpsynth_jax.table.rows import padded_size
from dpsynth_jax.threads import THREADED_ROWS, in_threads

Result = TypeVar("Result")
HOST_CHUNK_CELLS, MIN_HOST_CHUNK, DEVICE_CHUNK_CELLS = 2**18, 2_048, 2**24
# Sums are grouped in the same way on any number of cores, and so round in the same way.
STRETCHES = 16
# BLAS's own threads would spin while they wait for ours. Its setting is one for the process.
_blas, _blas_lock = functools.cache(ThreadpoolController), threading.RLock()


def namespace(array: Any) -> Any:
    return jnp if isinstance(array, jax.Array) else np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rows:
    """A number is float64, with NaN where missing. A label is its index, and its size if missing.

    A numeric column's size is 0. Only a `nullable` column has missing cells, and no number is
    beyond `largest` in magnitude. On the host there is no padding, and `valid` is plain True.
    """

    columns: tuple[Any, ...]
    valid: Any
    names: tuple[str, ...] = static()
    sizes: tuple[int, ...] = static()
    nullable: tuple[bool, ...] = static()
    largest: float = static(default=np.inf)

    @classmethod
    def of(cls, table: Table) -> "Rows":
        """Cells as the synthesizers read them: clamped, and the least value if wrongly missing."""
        shapes, lattices = table.domain.shapes, table.domain.lattices
        lower, upper = (lattices.value(end)[:, -1:] for end in (lattices.first, lattices.last))
        sizes = tuple(shape.size or 0 if shape.labelled else 0 for shape in shapes)
        nullable = table.domain.flags("nullable")
        absent = jnp.where(
            nullable[:, None], np.array([n or np.nan for n in sizes])[:, None], lower
        )
        values = jnp.where(jnp.isnan(table.values), absent, table.values.clip(lower, upper))
        columns = tuple(x.astype(np.int32) if n else x for x, n in zip(values, sizes, strict=True))
        return cls(columns, table.valid, tuple(table.domain.names), sizes, tuple(nullable.tolist()))

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def xp(self) -> Any:
        return np if self.valid is True else jnp

    @property
    def count(self) -> Any:
        return np.int64(len(self)) if self.xp is np else self.valid.sum()

    def present(self, index: int) -> Any:
        cells, size = self.columns[index], self.sizes[index]
        return cells != size if size else cells == cells

    def on_device(self) -> "Rows":
        padding = 0, padded_size(len(self)) - len(self)
        *columns, valid = (np.pad(x, padding) for x in (*self.columns, np.ones(len(self), bool)))
        padded = dataclasses.replace(self, columns=tuple(columns), valid=valid, largest=np.inf)
        return jax.device_put(padded)

    def where(self, kept: Any) -> "Rows":
        if self.xp is jnp:
            return dataclasses.replace(self, valid=self.valid & kept)
        if kept.all():
            return self
        take = operator.itemgetter(np.flatnonzero(kept))
        return dataclasses.replace(self, columns=tuple(self.side_by_side(take, self.columns)))

    def side_by_side(self, function: Callable[..., Any], *arguments: Sequence) -> list:
        """`map`, on every core if these rows are many and on the host."""
        if self.xp is jnp or len(self) < THREADED_ROWS:
            return list(map(function, *arguments))
        return _threaded(function, *arguments)

    def each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The same over items of one shape, with the results stacked. JAX compiles it once."""
        if self.xp is jnp:
            return jax.lax.map(lambda items: function(*items), list(map(jnp.asarray, arguments)))
        return jax.tree.map(
            lambda *leaves: np.stack(leaves), *self.side_by_side(function, *arguments)
        )

    def _chunk_size(self, width: int) -> int:
        on_host = max(HOST_CHUNK_CELLS // width, MIN_HOST_CHUNK)
        return min(on_host if self.xp is np else DEVICE_CHUNK_CELLS // width, len(self))

    def _chunk(self, start: int, stop: int) -> "Rows":
        return dataclasses.replace(self, columns=tuple(x[start:stop] for x in self.columns))

    def sum(self, function: Callable[["Rows"], Any], width: int) -> Any:
        """Add up `function` of chunks of rows, of each of which it makes `width` numbers."""
        size, add = self._chunk_size(width), functools.partial(jax.tree.map, operator.add)
        if self.xp is np:

            def of_stretch(starts: np.ndarray) -> Any:
                return functools.reduce(
                    add, (function(self._chunk(at, at + size)) for at in starts)
                )

            starts = np.arange(0, len(self), size)
            stretches = np.array_split(starts, min(STRETCHES, len(starts)))
            return functools.reduce(add, _threaded(of_stretch, stretches))

        def of_chunk(index: Array | int) -> Any:
            # The last chunk slides back to fit, with the rows that it repeats marked invalid.
            start = jnp.minimum(index * size, len(self) - size)
            chunk = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), self)
            return function(chunk.where(start + jnp.arange(size) >= index * size))

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_chunk, 0))
        n_chunks = -(-len(self) // size)
        return jax.lax.fori_loop(0, n_chunks, lambda at, sums: add(sums, of_chunk(at)), zeros)

    def map(self, function: Callable[["Rows"], Any], width: int) -> Any:
        """`function` of chunks of rows, joined along its last axis."""
        size = self._chunk_size(width)
        if self.xp is np:
            chunks = [self._chunk(at, at + size) for at in range(0, len(self), size)]
            return np.concatenate(_threaded(function, chunks), axis=-1)

        def of_row(row: Rows) -> Array:
            return function(jax.tree.map(lambda x: x[None], row))[..., 0]

        return jnp.moveaxis(jax.lax.map(of_row, self, batch_size=size), 0, -1)


def _threaded(function: Callable[..., Any], *arguments: Sequence) -> list:
    quiet = np.errstate(all="ignore")(function)
    return in_threads(quiet, *arguments) if len(arguments[0]) > 1 else list(map(quiet, *arguments))


def masked(valid: Any, values: Any, fill: float = 0) -> Any:
    return values if valid is True else jnp.where(valid, values, fill)


def tally(cells: Any, weights: Any, size: int) -> Any:
    """The weight in each cell. True weighs every row 1."""
    if namespace(cells) is np:
        return np.bincount(cells, None if weights is True else weights, size).astype(float)
    counts = jnp.zeros(size, np.int32).at[cells.astype(np.int32)].add(weights.astype(np.int32))
    return counts.astype(float)


def repeat(xp: Any, goes_on: Callable[[Any], Any], step: Callable[[Any], Any], state: Any) -> Any:
    if xp is jnp:
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def metric(function: Callable[..., Result]) -> Callable[..., Result]:
    """Let a function of `Rows` take `Table`s too. Its other arguments are static."""

    @functools.partial(jax.jit, static_argnames="options")
    def compiled(tables: dict[str, Table | Rows], options: tuple) -> Result:
        sides = {name: t if isinstance(t, Rows) else Rows.of(t) for name, t in tables.items()}
        if len({(rows.names, rows.sizes) for rows in sides.values()}) > 1:
            raise InputError("The tables must be encoded with one schema, in one order of columns.")
        nullable = tuple(np.any([rows.nullable for rows in sides.values()], axis=0).tolist())
        sides = {name: dataclasses.replace(rows, nullable=nullable) for name, rows in sides.items()}
        return function(**sides, **dict(options))

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Result:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        tables = {name: given.pop(name) for name in ("synth", "orig", "test") if name in given}
        if all(isinstance(rows, Rows) and rows.xp is np for rows in tables.values()):
            with _blas_lock, _blas().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
                return function(*args, **kwargs)
        require_x64()
        frozen = ((name, tuple(v) if isinstance(v, list) else v) for name, v in given.items())
        return compiled(tables, tuple(frozen))

    return run
