"""Ballots: the questions put to the teachers, one for each column. Public once they are chosen.

A ballot asks for a column given up to MAX_PARENTS earlier ones, each at some view. The parents'
groups are its *context*, and a context with one of the column's groups is an *answer*.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int, Int32, Int64

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import MAX_COLUMNS, Layout, plan_layout
from dpsynth_jax.synth.adaptive.workload import NO_WORKLOAD
from dpsynth_jax.synth.columns import Columns
from dpsynth_jax.synth.pate.teachers import BIN_BITS, Teachers, tally
from dpsynth_jax.table.domain import ColumnShape

MAX_PARENTS, MAX_CONTEXTS, MAX_ANSWERS = 3, 256, 4_096


def check_columns(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(f"PATE takes at most {MAX_COLUMNS} columns, not {n_columns:,}.")


def narrow_layout(shapes: tuple[ColumnShape, ...]) -> Layout:
    """The adaptive method's bins, but no more than a teacher can remember."""
    check_columns(len(shapes))
    layout = plan_layout(shapes, NO_WORKLOAD)
    return Layout(tuple(min(width, 2**BIN_BITS) for width in layout.widths), layout.unordered)


def _by_column(by_bin: Array, layout: Layout) -> Array:
    """Give each column its own row of bins, padded with zeros."""
    own = np.arange(max(layout.widths))
    inside = own < np.array(layout.widths)[:, None]
    return by_bin[..., (layout.offsets[:, None] + own) * inside] * inside


def groups_of(bins: Bins) -> Int32[Array, "columns views bins"]:
    return _by_column(bins.groups, bins.layout).swapaxes(0, 1)


def shares_of(columns: Columns, bins: Bins) -> Float64[Array, "columns bins"]:
    return _by_column(bins.total(columns.shares[..., None])[:, 0], bins.layout)


@pytree
class Ballots:
    """Axis 0 is the column asked for, and the others its parents. An unused axis has size 1."""

    columns: Int32[Array, "*ballots axes"]
    views: Int32[Array, "*ballots axes"]
    shape: Int32[Array, "*ballots axes"]

    def __getitem__(self, index: Array) -> "Ballots":
        return Ballots(self.columns[index], self.views[index], self.shape[index])

    @property
    def n_answers(self) -> Int32[Array, "*ballots"]:
        return self.shape.prod(axis=-1, dtype=jnp.int32)

    @property
    def strides(self) -> Int32[Array, "*ballots axes"]:
        return jnp.cumprod(self.shape, axis=-1) // self.shape

    def answer(
        self, groups: Array, bins: Int[Array, "columns rows"], first_axis: int = 0
    ) -> Int32[Array, " rows"]:
        """Each row's answer on one ballot, or its context if the axes start at 1."""
        strides = self.strides // self.strides[first_axis] * (self.shape > 1)
        steps = groups[self.columns, self.views] * strides[:, None]
        parts = (steps[axis][bins[self.columns[axis]]] for axis in range(first_axis, len(steps)))
        return sum(parts, jnp.int32(0))

    def spread(
        self, by_group: Float64[Array, "contexts groups"], groups: Array, shares: Array
    ) -> Float64[Array, "contexts bins"]:
        """The column's distribution in each context. Within a group, bins keep their shares."""
        group, share = groups[self.columns[0], self.views[0]], shares[self.columns[0]]
        within = share / jax.ops.segment_sum(share, group, len(group))[group].clip(min=1e-300)
        masses = by_group[:, group] * within
        total = masses.sum(axis=1, keepdims=True)
        return jnp.where(total > 0, masses / total, share)

    def by_context(self, by_answer: Array, n_groups: int) -> Array:
        """Lay one ballot's answers out as MAX_CONTEXTS by `n_groups`, padded with zeros."""
        group, context = np.arange(n_groups), np.arange(MAX_CONTEXTS)[:, None]
        answer = context * self.shape[0] + group
        inside = (group < self.shape[0]) & (answer < self.n_answers)
        return by_answer[answer * inside] * inside


def tally_ballot(teachers: Teachers, ballot: Ballots, groups: Array) -> Int64[Array, " answers"]:
    """The teachers' points for each answer. It is private until `measure` adds noise."""
    return tally(teachers, lambda bins: lambda _: ballot.answer(groups, bins), 1, 1, MAX_ANSWERS)[0]


def draw_in_order(
    ballots: Ballots, groups: Array, n_rows: int, draw: Callable[[Array, Array], Array]
) -> Int32[Array, "columns rows"]:
    """Fill in each column's own bins, as `draw(position in the order, contexts)` gives them."""

    def fill(position: Array, bins: Array) -> Array:
        ballot = ballots[position]
        drawn = draw(position, ballot.answer(groups, bins, first_axis=1))
        return jax.lax.dynamic_update_index_in_dim(bins, drawn, ballot.columns[0], axis=0)

    return jax.lax.fori_loop(0, len(groups), fill, jnp.zeros((len(groups), n_rows), jnp.int32))
