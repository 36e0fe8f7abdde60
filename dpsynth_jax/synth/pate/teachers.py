"""The teachers: disjoint random parts of the rows, each with a model of its own. Private.

A teacher's model is the empirical distribution of the binned rows that it remembers, which gives
every column's distribution given any others. Memory is bounded: each teacher owns some *seats*,
each row draws a seat, and a row that sits alone can be read back from its seat's sum. So one row
can change one teacher, in any way, and no other.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Int64, Key, UInt8

from dpsynth_jax.privacy import Neighbours, Sensitivity
from dpsynth_jax.privacy.coins import WORD_BITS
from dpsynth_jax.privacy.row_draws import row_words
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import apart, chunk_rows, map_rows, sum_rows, take

# A row is packed into words of BINS_PER_WORD bins. Below those, the first word counts the rows.
COUNT_BITS, BIN_BITS, BINS_PER_WORD = 4, 6, 10
SEATS = MAX_TEACHERS = 2**18
# A teacher has one vote whatever its size, so rows that share a teacher waste signal.
TEACHERS_PER_ROW = 8
# In place of a number of teachers. None would compile a second program.
CHOOSE = 0
# One vote is this many points, which a teacher may divide among the answers.
POINTS = 2**20


class Seating(NamedTuple):
    """Public or noised. A row of full weight takes a seat with probability `admitted`."""

    n_teachers: Int64[Array, ""]
    seats_each: Int64[Array, ""]
    admitted: Float64[Array, ""]
    expected_voters: Float64[Array, ""]


class Teachers(NamedTuple):
    """All remembered rows, which come first. Each has an equal part of its teacher's vote."""

    bins: UInt8[Array, "columns seats"]
    owner: Int32[Array, " seats"]
    points: Int32[Array, " seats"]
    n_remembered: Int32[Array, ""]


def vote_sensitivity(neighbours: Neighbours) -> Sensitivity:
    """Of a tally in points: a teacher adds none below 0, and at most POINTS in all."""
    return Sensitivity(*(POINTS * norm for norm in neighbours.votes))


def plan_seating(n_rows: Array, n_teachers: Array | int) -> Seating:
    """`n_rows` counts a row as its weight over the largest allowed. `n_teachers` may be CHOOSE."""
    n_teachers = jnp.where(n_teachers == CHOOSE, jnp.rint(TEACHERS_PER_ROW * n_rows), n_teachers)
    n_teachers = n_teachers.clip(1, MAX_TEACHERS).astype(jnp.int64)
    seats_each = SEATS // n_teachers
    # The most rows sit alone when there is one for each seat.
    admitted = jnp.minimum(n_teachers * seats_each / n_rows, 1)
    load = n_rows * admitted / (n_teachers * seats_each)
    voters = n_teachers * (1 - (1 - load * jnp.exp(-load)) ** seats_each.astype(float))
    return Seating(n_teachers, seats_each, admitted, voters)


def fit_teachers(
    key: Key[Array, ""],
    table: Table,
    columns: Columns,
    bins: Bins,
    seating: Seating,
    neighbours: Neighbours,
) -> Teachers:
    """One pass. Rows are admitted in proportion to their weights, and then count alike."""
    layout, finder = bins.layout, columns.finder()
    own_bin = bins.of_leaf - layout.offsets[:, None]
    word, place = np.divmod(np.arange(layout.n_columns), BINS_PER_WORD)
    shifts = COUNT_BITS + BIN_BITS * place[:, None]

    def seat_and_pack(chunk: Table) -> Array:
        assert chunk.first_row is not None
        for_seat, coin = row_words(key, chunk.first_row, len(chunk.valid), 2).astype(jnp.int64)
        seat = (for_seat * seating.n_teachers * seating.seats_each) >> WORD_BITS
        weight = 1 if chunk.weights is None else chunk.weights / (neighbours.weight or 1)
        seat = jnp.where(coin < seating.admitted * weight * 2.0**WORD_BITS, seat, SEATS)
        fields = apart(take(own_bin, finder(chunk.values))).astype(jnp.int64) << shifts
        words = (fields[word == index].sum(axis=0) + int(index == 0) for index in np.unique(word))
        return jnp.stack([seat, *words])

    def by_seat(chunk: Table) -> Array:
        seat = jnp.where(chunk.valid, chunk.values[0], SEATS)
        # A shared seat's sum may wrap round, which leaves its count as it is.
        return jax.ops.segment_sum(chunk.values[1:].T, seat, SEATS)

    packed = dataclasses.replace(map_rows(seat_and_pack, table), weights=None)
    # Long chunks, because each one's sums fill all the seats.
    sums = sum_rows(by_seat, packed, cells_per_row=1)

    is_alone = sums[:, 0] % 2**COUNT_BITS == 1
    (seat,) = jnp.nonzero(is_alone, size=SEATS)
    n_remembered = is_alone.sum(dtype=jnp.int32)
    is_used = jnp.arange(SEATS) < n_remembered
    owner = jnp.where(is_used, seat // seating.seats_each, SEATS).astype(jnp.int32)
    remembered = (apart(sums[seat].T)[word] >> shifts) & (2**BIN_BITS - 1)
    # Seventeen rows in a seat pass for one. Held to the bins, that misleads only their teacher.
    remembered = jnp.minimum(remembered, np.array(layout.widths)[:, None] - 1) * is_used
    return Teachers(remembered.astype(jnp.uint8), owner, _divide(owner, is_used), n_remembered)


def _divide(group: Array, is_used: Array) -> Int32[Array, " seats"]:
    """Share one vote among the rows of each group, rounding down."""
    sizes = jax.ops.segment_sum(is_used.astype(jnp.int32), group, len(group))
    return jnp.where(is_used, POINTS // sizes[group].clip(min=1), 0)


def given_context(teachers: Teachers, context: Int32[Array, " seats"], n_contexts: int) -> Teachers:
    """The teachers with a whole vote in each context that they know. Ask about one at a time."""
    pairs = teachers.owner * n_contexts + context
    pairs, seat = jax.lax.sort_key_val(pairs, jnp.arange(SEATS, dtype=jnp.int32), is_stable=False)
    starts = jnp.diff(pairs, prepend=pairs[0]) > 0
    group = jnp.zeros_like(seat).at[seat].set(jnp.cumsum(starts, dtype=jnp.int32))
    return teachers._replace(points=_divide(group, teachers.points > 0))


def tally(
    teachers: Teachers,
    answers: Callable[[UInt8[Array, "columns rows"]], Callable[[Array], Array]],
    n_ballots: int,
    used: Array | int,
    size: int,
) -> Int64[Array, "ballots size"]:
    """The teachers' points by answer, on the first `used` ballots.

    `answers(bins)(ballot)` gives each row's answer, from 0 to `size`.
    """
    block = min(chunk_rows(32), SEATS)

    def add_block(index: Array, totals: Array) -> Array:
        bins = jax.lax.dynamic_slice_in_dim(teachers.bins, index * block, block, axis=1)
        points = jax.lax.dynamic_slice_in_dim(teachers.points, index * block, block)
        answer = answers(bins)

        def add_ballot(ballot: Array, totals: Array) -> Array:
            return totals.at[ballot * size + answer(ballot)].add(
                points.astype(jnp.int64), mode="promise_in_bounds", wrap_negative_indices=False
            )

        return jax.lax.fori_loop(np.int32(0), jnp.int32(used), add_ballot, totals)

    zeros = jnp.zeros(n_ballots * size, jnp.int64)
    n_blocks = -(-teachers.n_remembered // block)
    return jax.lax.fori_loop(np.int32(0), n_blocks, add_block, zeros).reshape(n_ballots, size)
