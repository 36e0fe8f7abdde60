"""Exact nearest neighbours: packets of nearby queries walk a tree together.

Boxes and float32 distances only rule rows out, with room for their rounding. Whatever they leave
is rechecked in float64, so the result is that of brute force.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float64, Int32

from dpsynth_jax.audit.distance import LONE, Metric
from dpsynth_jax.audit.ranking import Ranking, recheck
from dpsynth_jax.audit.tree import LANES, Tree

_at = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = functools.partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


class Packet(NamedTuple):
    """Queries. Each passes over its `own` row, and looks as far as `limit`; nowhere if negative."""

    points: Float64[Array, "*packets columns lanes"]
    own: Int32[Array, "*packets lanes"]
    limit: Float64[Array, "*packets lanes"]


class Cursor(NamedTuple):
    """A depth-first walk with no stack: it stands `height` levels above tile `done ^ flips`.

    `done` counts the tiles behind it. A set bit of `flips` puts a right child before the left one.
    The bits of `lanes` are the queries that have yet to visit `tile`.
    """

    done: Array
    flips: Array
    height: Array
    tile: Array
    lanes: Array


def _lowest_bit(bits: Array) -> Array:
    return lax.population_count(~bits & (bits - 1))


def _next_tile(metric: Metric, tree: Tree, rough: Array, reach: Array, cursor: Cursor) -> Cursor:
    """Walk on to a tile whose box is within some query's reach, unless one is under way."""

    def step(cursor: Cursor) -> Cursor:
        done, flips, height, *_ = cursor
        tile = done ^ flips
        node = ((1 << tree.depth) + tile) >> height
        lower, upper = _at(tree.lower, node), _at(tree.upper, node)

        def gap(column: Any) -> Array:
            nearest = jnp.where(rough[column] > lower[column], rough[column], lower[column])
            return rough[column] - jnp.where(nearest < upper[column], nearest, upper[column])

        bits = jnp.where(metric.rough_squared(gap) <= reach, 1 << lax.iota(np.int32, LANES), 0)
        lanes = jnp.where(tile >> height << height < tree.n_tiles, bits.sum(dtype=np.int32), 0)
        descends = (lanes != 0) & (height > 0)
        is_right = _at(rough, _at(tree.axes, node))[LANES // 2] > _at(tree.cuts, node)
        bit, skipped = (1 << height) >> 1, done + (1 << height)
        return Cursor(
            jnp.where(descends, done, skipped),
            jnp.where(descends, jnp.where(is_right, flips | bit, flips & ~bit), flips),
            jnp.where(descends, height - 1, _lowest_bit(skipped)),
            tile,
            jnp.where(descends, 0, lanes),
        )

    return lax.while_loop(lambda c: (c.done < 1 << tree.depth) & (c.lanes == 0), step, cursor)


def _next_lane(
    metric: Metric, tree: Tree, rough: Array, own: Array, reach: Array, cursor: Cursor
) -> tuple[Cursor, Array]:
    """Go through the tile's queries until one has a row within reach; -1 if none has."""

    def probe(state: tuple[Array, Array]) -> tuple[Array, Array]:
        lanes, lane = state[0], _lowest_bit(state[0])
        # Slicing by a changing index keeps XLA from copying the tile out of this loop.
        tile = jnp.where(lanes == 0, 0, cursor.tile)
        query, points = _at(rough, lane, axis=1), _at(tree.rough, tile)
        squared = metric.rough_squared(lambda column: query[column] - points[column])
        is_near = (squared <= _at(reach, lane)) & (_at(tree.rows, tile) != _at(own, lane))
        return lanes & (lanes - 1), jnp.where(is_near.sum(dtype=np.int32) > 0, lane, -1)

    start = cursor.lanes, jnp.int32(-1)
    lanes, lane = lax.while_loop(lambda state: (state[0] != 0) & (state[1] < 0), probe, start)
    return cursor._replace(lanes=lanes), lane


def _search(
    metric: Metric, tree: Tree, k: Array | int, slots: int, in_turn: bool, packet: Packet
) -> Ranking:
    is_lone = (packet.points == LONE) & metric.is_label[:, None]
    points = jnp.where(is_lone, LONE - 1, packet.points)
    rough, slack = metric.roughened(points), metric.slack(points)

    def is_walking(cursor: Cursor) -> Array:
        return (cursor.done < 1 << tree.depth) | (cursor.lanes != 0)

    def compare(tile: Array) -> Any:
        return functools.partial(recheck, metric, _at(tree.points, tile), _at(tree.rows, tile))

    def all_queries(state: tuple[Cursor, Ranking, Array]) -> tuple[Cursor, Ranking, Array]:
        cursor, ranking, reach = state
        cursor = _next_tile(metric, tree, rough, reach, cursor)
        visits = (cursor.lanes >> lax.iota(np.int32, LANES)) & 1 == 1
        found = jax.vmap(compare(cursor.tile))(points.T, packet.own, ranking)
        ranking = jax.tree.map(functools.partial(jnp.where, visits[:, None]), found, ranking)
        reach = jnp.where(visits, metric.rough_reach(ranking.squared[:, 0], slack), reach)
        return cursor._replace(lanes=jnp.int32(0)), ranking, reach

    def one_query(state: tuple[Cursor, Ranking, Array]) -> tuple[Cursor, Ranking, Array]:
        cursor, ranking, reach = state

        def seek(state: tuple[Cursor, Array]) -> tuple[Cursor, Array]:
            cursor = _next_tile(metric, tree, rough, reach, state[0])
            return _next_lane(metric, tree, rough, packet.own, reach, cursor)

        start = cursor, jnp.int32(-1)
        cursor, lane = lax.while_loop(lambda s: is_walking(s[0]) & (s[1] < 0), seek, start)
        is_found, lane = lane >= 0, jnp.maximum(lane, 0)
        old = Ranking(*(_at(part, lane) for part in ranking))
        new = compare(cursor.tile)(_at(points, lane, axis=1), _at(packet.own, lane), old)
        new = jax.tree.map(functools.partial(jnp.where, is_found), new, old)
        ranking = jax.tree.map(lambda whole, part: _put(whole, part, lane), ranking, new)
        reach = _put(reach, metric.rough_reach(new.squared[0], _at(slack, lane)), lane)
        return cursor, ranking, reach

    empty = jax.vmap(lambda limit: Ranking.empty(limit, k, slots))(packet.limit)
    reach = jnp.where(packet.limit < 0, -1, metric.rough_reach(empty.squared[:, 0], slack))
    zero = jnp.int32(0)
    start = Cursor(zero, zero, tree.depth, zero, zero), empty, reach
    visit = one_query if in_turn else all_queries
    return lax.while_loop(lambda state: is_walking(state[0]), visit, start)[1]


def k_nearest(
    metric: Metric, tree: Tree, packets: Packet, k: Array | int, slots: int, lockstep: int
) -> Ranking:
    """Each query's `k` nearest rows, in the first of `slots`; NO_ROW where too few are in reach.

    `lockstep` packets walk at once, as suits a GPU or `vmap`. With 0 they go one by one, and so
    do the queries in each, which spares a CPU the pairs that need no look.
    """
    search = functools.partial(_search, metric, tree, k, slots, not lockstep)
    return lax.map(search, packets, batch_size=lockstep or None)
