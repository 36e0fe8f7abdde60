"""Choose the columns' order and parents, by the exponential mechanism on the teachers' votes.

A candidate's score is the dependence in its tally that would stand out from the noise, less a
public penalty for the answers that it adds. With N the tally by context c, group y of the column
and group p of the new parent, the dependence is N[c,y,p] - N[c,y] N[c,p] / N[c]. Its derivative in
one cell is (e_y - N[c,:] / N[c]) times (e_p - N[c,:] / N[c]), of L1 norm at most 2 times 2. So a
score moves by at most 4 times the tally's L1 change, whatever a teacher does.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Key

from dpsynth_jax.privacy import Cost, Neighbours, Spending, select
from dpsynth_jax.synth.adaptive.bins import Bins
from dpsynth_jax.synth.adaptive.layout import N_VIEWS, NONE, SIDE
from dpsynth_jax.synth.pate.ballots import (
    MAX_ANSWERS,
    MAX_CONTEXTS,
    MAX_PARENTS,
    Ballots,
    groups_of,
)
from dpsynth_jax.synth.pate.teachers import POINTS, Teachers, tally

SCORE_SLOPE = 4
# Only a ballot with at most this many answers can take a further parent.
OPEN_ANSWERS = 512
# In sds of a ballot's noise: what a cell's dependence must pass, and the price of an answer.
THRESHOLD, PENALTY = 0.5, 0.2
ORDER_SHARE = 0.15


class Setting(NamedTuple):
    """`sizes` are the numbers of groups by column and view, and `sd` is in votes."""

    teachers: Teachers
    groups: Array
    sizes: Array
    sd: Array


def dependence(votes: Float64[Array, "answers groups"], context: Array, sd: Array) -> Array:
    """How far the answers are from independent of the groups, within each answer's context."""
    by_context = jax.ops.segment_sum(votes, context, len(votes))
    shares = by_context / by_context.sum(axis=1, keepdims=True).clip(min=1 / POINTS)
    expected = votes.sum(axis=1, keepdims=True) * shares[context]
    return (abs(votes - expected) - THRESHOLD * sd).clip(min=0).sum()


def _merge(votes: Array, group: Array) -> Array:
    """Add the last axis up into groups. It is exact, as the votes are whole numbers of points."""
    return jnp.matmul(votes, jax.nn.one_hot(group, len(group), dtype=float), precision="highest")


def _pair_scores(setting: Setting) -> Float64[Array, "columns columns views views"]:
    """Of each column given one parent, at each view of the two."""
    teachers, groups, sizes, sd = setting
    n_columns, _, width = groups.shape

    def with_earlier(column: Array) -> Array:
        def answers(bins: Array) -> Callable[[Array], Array]:
            own = bins[column].astype(jnp.int32) * width
            return lambda other: own + bins[other]

        votes = tally(teachers, answers, n_columns, column, width**2).reshape(-1, width, width)

        def score(other: Array, scores: Array) -> Array:
            merge = jax.vmap(_merge, (None, 0))
            merged = merge(merge(votes[other] / POINTS, groups[other]).mT, groups[column])
            each = jnp.vectorize(dependence, excluded={1, 2}, signature="(a,b)->()")
            return scores.at[other].set(each(merged, np.zeros(width, np.int32), sd))

        return jax.lax.fori_loop(0, column, score, jnp.zeros((n_columns, N_VIEWS, N_VIEWS)))

    scores = jax.lax.map(with_earlier, jnp.arange(n_columns))
    scores += scores.transpose(1, 0, 3, 2)
    scores -= PENALTY * sd * sizes[:, None, :, None] * (sizes[:, None, :] - 1)
    is_new = jnp.diff(sizes, prepend=0) != 0
    return jnp.where(is_new[:, None, :, None] & is_new[:, None, :], scores, -jnp.inf)


def _further_scores(
    setting: Setting, ballot: Ballots, order: Array, position: Array
) -> Float64[Array, "columns views views"]:
    """Of each earlier column as one more parent, at view 1 or coarser."""
    teachers, groups, sizes, sd = setting
    used = jnp.where(ballot.n_answers <= OPEN_ANSWERS, position, 0)

    def answers(bins: Array) -> Callable[[Array], Array]:
        own = ballot.answer(groups, bins) * SIDE
        return lambda index: own + groups[order[index], 1][bins[order[index]]]

    votes = tally(teachers, answers, len(order), used, OPEN_ANSWERS * SIDE)
    context = jnp.arange(OPEN_ANSWERS) // ballot.shape[0]

    def score(index: Array, scores: Array) -> Array:
        views = groups[order[index]]
        nested = jnp.zeros((N_VIEWS, SIDE), jnp.int32).at[:, views[1]].max(views)
        merged = jax.vmap(_merge, (None, 0))(votes[index].reshape(-1, SIDE) / POINTS, nested[1:])
        found = jax.vmap(dependence, (0, None, None))(merged, context, sd)
        return scores.at[order[index], 1:].set(found)

    scores = jax.lax.fori_loop(0, used, score, jnp.full(sizes.shape, -jnp.inf))
    scores -= PENALTY * sd * ballot.n_answers * (sizes - 1)
    n_answers = ballot.n_answers * sizes
    allowed = (n_answers <= MAX_ANSWERS) & (n_answers <= MAX_CONTEXTS * ballot.shape[0])
    allowed &= (jnp.diff(sizes, prepend=0) != 0).at[:, 1].set(True)
    keeps_view = np.arange(N_VIEWS)[:, None] == ballot.views[0]
    return jnp.where(allowed[:, None] & keeps_view, scores[:, None], -jnp.inf)


def choose_ballots(
    key: Key[Array, ""],
    teachers: Teachers,
    bins: Bins,
    sd: Array,
    cost: Cost,
    neighbours: Neighbours,
) -> tuple[Ballots, Spending]:
    """For each position, pick the column that depends most on an earlier one, then its parents."""
    n_columns, sizes = bins.layout.n_columns, jnp.asarray(bins.layout.sizes[:NONE])
    setting = Setting(teachers, groups_of(bins), sizes, sd)
    pair_scores, index = _pair_scores(setting), jnp.arange(n_columns)
    best_pair = pair_scores.max(axis=(2, 3))
    pick = functools.partial(select, sensitivity=SCORE_SLOPE * neighbours.votes.l1, picks=1)
    order_cost = cost * (ORDER_SHARE / n_columns)
    parent_cost = cost * ((1 - ORDER_SHARE) / (n_columns * MAX_PARENTS))

    def place(order: Array, turn: tuple[Array, Array]) -> tuple[Array, tuple]:
        position, keys = turn
        is_earlier = (order == index[:, None]).any(axis=1)
        strength = jnp.where(is_earlier | (position == 0), best_pair, -jnp.inf).max(axis=1)
        strength = jnp.where(is_earlier, -jnp.inf, strength)
        columns, _, for_order = pick(keys[0], strength[:, None], cost=order_cost)
        column = columns[0].astype(jnp.int32)

        def add_parent(ballot: Ballots, axis: Array) -> tuple[Ballots, Spending]:
            scores = jax.lax.cond(
                axis == 1,
                lambda: pair_scores[column],
                lambda: _further_scores(setting, ballot, order, position),
            )
            is_free = is_earlier & (ballot.columns != index[:, None]).all(axis=1)
            scores = jnp.where(is_free[:, None, None], scores, -jnp.inf)
            # The column itself stands for no parent.
            scores = scores.at[column, ballot.views[0], 0].set(0).reshape(n_columns, -1)
            parents, options, spending = pick(keys[axis], scores, cost=parent_cost)
            parent = parents[0].astype(jnp.int32)
            own_view, view = jnp.divmod(options[0].astype(jnp.int32), N_VIEWS)
            size = jnp.where(parent == column, 1, sizes[parent, view])
            return Ballots(
                ballot.columns.at[axis].set(parent),
                ballot.views.at[0].set(own_view).at[axis].set(view),
                ballot.shape.at[0].set(sizes[column, own_view]).at[axis].set(size),
            ), spending

        ones = jnp.ones(1 + MAX_PARENTS, jnp.int32)
        alone = Ballots(column * ones, 0 * ones, ones)
        ballot, for_parents = jax.lax.scan(add_parent, alone, 1 + jnp.arange(MAX_PARENTS))
        spending = jax.tree.map(jnp.append, for_order, for_parents)
        return order.at[position].set(column), (ballot, spending)

    turns = index, jax.random.split(key, (n_columns, 1 + MAX_PARENTS))
    return jax.lax.scan(place, jnp.full(n_columns, NONE, jnp.int32), turns)[1]
