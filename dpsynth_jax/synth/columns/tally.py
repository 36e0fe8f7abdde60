"""The levels' passes. In a long table, one answers many: it counts narrow leaves by position.

The sums that a level gets are exactly those of a pass of its own, so the room for fine counts
changes the number of passes and no result.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32, Int64

from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns.leaves import MISSING, LeafFinder, label_leaves, widths_of
from dpsynth_jax.synth.tallies import UNCHECKED
from dpsynth_jax.table.domain import Lattice
from dpsynth_jax.table.driver import apart, histogram, repeat_passes, sum_rows, take
from dpsynth_jax.table.lookup import Lookup
from dpsynth_jax.table.rows import Table

# From this many rows, saving work on each is worth a larger program.
LONG_ROWS = 2**17
# Enough for a column of a million values beside several shorter ones.
FINE_CELLS = 2**20 + 2**18
WIDTH_LIMITS = 2 ** np.arange(21)


def is_long(table: Table) -> bool:
    """Or a block of a longer one. It may choose how sums are computed, never what they are."""
    return len(table.valid) >= LONG_ROWS or table.first_row is not None


@pytree
class Tally:
    """Leaf i has `spans[i]` cells from `firsts[i]`: one for each position, or one in all.

    `below` counts the rows before each cell, through all columns. It is private.
    """

    lookup: Lookup
    spans: Int32[Array, "columns leaves"]
    firsts: Int32[Array, "columns leaves"]
    below: Int64[Array, " cells"]

    @property
    def of_leaves(self) -> Int64[Array, "columns leaves"]:
        return widths_of(self.below[self.firsts])

    def sums(self, starts: Int64[Array, "columns leaves"]) -> tuple[Array, Bool[Array, " columns"]]:
        """The counts of other leaves, and where they are right, which `starts` alone decide."""
        end = starts[:, -1:]
        leaf = self.lookup(jnp.minimum(starts, end - 1))
        inside, span = starts - take(self.lookup.starts, leaf), take(self.spans, leaf)
        cell = take(self.firsts, leaf) + jnp.minimum(inside, span)
        cell = jnp.where(np.arange(starts.shape[1]) == MISSING, self.firsts, cell)
        return widths_of(self.below[cell]), ((inside < span) | (starts == end)).all(axis=1)


def _spans(starts: Int64[Array, "columns leaves"], room: int) -> Int32[Array, "columns leaves"]:
    """The narrowest leaves get the room, since they lie where the rows are."""
    widths = widths_of(starts).clip(min=1)
    needed = jnp.where(widths <= WIDTH_LIMITS[:, None, None], widths - 1, 0).sum(axis=(1, 2))
    limit = jnp.where(needed <= room, WIDTH_LIMITS, 1).max()
    return jnp.where(widths <= limit, widths, 1).astype(jnp.int32)


def _label_cells(values: Array, lattice: Lattice, _: Lookup, firsts: Array, __: Array) -> Array:
    return firsts[:, :1] + label_leaves(values, lattice.last, True)


def _number_cells(
    values: Array, lattice: Lattice, lookup: Lookup, firsts: Array, spans: Array
) -> Array:
    position = lattice.position(values)
    leaf = lookup(position)
    inside = jnp.minimum(position - take(lookup.starts, leaf), take(spans, leaf) - 1)
    cells = take(firsts, leaf) + inside.astype(jnp.int32)
    return jnp.where(jnp.isnan(values), firsts[:, MISSING, None], cells)


def _tally_rows(
    table: Table,
    lattice: Lattice,
    starts: Int64[Array, "columns leaves"],
    wanted: Bool[Array, " columns"],
) -> Tally:
    """One column at a time, since the later passes are for a few. The others count nothing."""
    labelled = table.domain.flags("labelled")
    room = 0 if labelled.all() else FINE_CELLS
    lookup, spans = Lookup.build(starts), _spans(starts * wanted[:, None], room)
    firsts = jnp.cumsum(spans).reshape(spans.shape) - spans
    turns = jnp.flatnonzero(wanted, size=len(wanted))
    finders = [_number_cells] * (not labelled.all()) + [_label_cells] * bool(labelled.any())

    def statistic(chunk: Table) -> Array:
        ones = chunk.valid.astype(jnp.int32)

        def add(turn: Array, counts: Array) -> Array:
            column, everyones = turns[turn], (chunk.values, lattice, lookup, firsts, spans)
            own = apart(jax.tree.map(lambda a: a[column][None], everyones))
            cells = jax.lax.switch(jnp.asarray(labelled, jnp.int32)[column], finders, *own)
            return counts.at[apart(cells)[0]].add(ones, **UNCHECKED)

        return jax.lax.fori_loop(0, wanted.sum(), add, jnp.zeros(starts.size + room, jnp.int32))

    # Each chunk pays for clearing and adding all the cells, so chunks are long.
    counts = sum_rows(statistic, table, -(-len(starts) // 16))
    return Tally(lookup, spans, firsts, jnp.cumsum(counts) - counts)


def run_levels(
    keys: Array, start: Any, table: Table, lattice: Lattice, update: Callable[..., Any]
) -> Any:
    """While the state is `unfinished`, `update` it with the counts of its leaves `starts`.

    Only the columns with a cost `planned` need be right.
    """
    if not is_long(table):
        kept, searched = jnp.ones((len(start.starts), 1), bool), (False,) * len(start.starts)
        return repeat_passes(
            keys,
            start,
            table,
            plan=lambda state: state.starts,
            prepare=lambda starts: LeafFinder(lattice, Lookup.build(starts), kept, searched),
            statistic=lambda find, chunk: histogram(
                find(chunk.values), chunk.valid, start.starts.shape[1]
            ),
            update=update,
            unfinished=lambda state: state.unfinished,
        )

    def run_pass(state: Any) -> Any:
        tally = _tally_rows(table, lattice, state.starts, state.planned > 0)

        def run_level(carry: tuple) -> tuple:
            state, sums, _ = carry
            state = update(keys[state.level], state, sums)
            sums, is_right = tally.sums(state.starts)
            return state, sums, (is_right | ~(state.planned > 0)).all()

        first = state, tally.of_leaves, np.True_
        return jax.lax.while_loop(lambda c: c[0].unfinished & c[2], run_level, first)[0]

    return jax.lax.while_loop(lambda state: state.unfinished, run_pass, start)
