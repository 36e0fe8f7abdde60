"""Rows in k-d order, cut into tiles, with a box around every tile and every run of tiles.

The same code builds a tree in NumPy for the front door, and in JAX under `jit` or `vmap`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float32, Float64, Int32

from dpsynth_jax.audit.distance import Metric, namespace
from dpsynth_jax.pytree import pytree

LANES = 32
NO_ROW = np.iinfo(np.int32).max
# Nodes of this many rows are finished one at a time, from a copy that stays in the cache.
CACHED_ROWS = 2**16
# Where in a node to look, to find the column along which its rows differ most.
PROBES = np.arange(17) * 0.6180339887 % 1


@pytree
class Tree:
    """Node 1 is the root, node i has children 2i and 2i + 1, and those from 2^depth are tiles.

    Only the first `n_tiles` are in use, and a spare place in one holds NO_ROW. A query goes first
    to the right child of a node if it lies beyond `cuts` in the column `axes`. Everything in
    float32 is roughened by the metric.
    """

    points: Float64[Array, "tiles columns tile"]
    rough: Float32[Array, "tiles columns tile"]
    rows: Int32[Array, "tiles tile"]
    lower: Float32[Array, "nodes columns"]
    upper: Float32[Array, "nodes columns"]
    axes: Int32[Array, " parents"]
    cuts: Float32[Array, " parents"]
    depth: Int32[Array, ""]
    n_tiles: Int32[Array, ""]


def power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def kd_order(metric: Metric, points: Any, tile: int, valid: Any = None) -> Any:
    """Row numbers, halved again and again along the widest column, down to runs of LANES.

    Valid rows come first, and the last of them is repeated to fill whole tiles.
    """
    xp, n = namespace(points), points.shape[1]
    # Row n stands for padding, which comes last in every column.
    last_place = xp.full((len(points), 1), np.inf, np.float32)
    rough = xp.concatenate([metric.roughened(points), last_place], axis=1)
    size = max(power_above(n), tile)
    order = xp.minimum(xp.arange(size), n)
    if valid is not None:
        order = xp.where(xp.pad(valid, (0, size - n)), order, n)
    order = (_halved_by_selection if xp is np else _halved_by_sorting)(rough, order)
    order = xp.sort(order[: n + -n % tile].reshape(-1, LANES)).ravel()
    last = xp.maximum((n if valid is None else valid.sum()) - 1, 0)
    return xp.minimum(order.take(xp.minimum(xp.arange(len(order)), last)), n - 1)


def _widest(rough: Any, probed: Any) -> Any:
    """For each node, the column in which its probed rows lie farthest apart."""
    xp, n = namespace(rough), rough.shape[1] - 1
    cells = rough.take(xp.where(probed < n, probed, probed.min(0) % n), axis=1)
    gaps = xp.minimum(xp.square(cells[:, 1:] - cells[:, :-1]), 1)
    return gaps.sum(1).argmax(0)


def _halved_by_selection(rough: np.ndarray, order: np.ndarray) -> np.ndarray:
    # A key is a value above a row number, so that moving keys moves rows.
    keys, size, n = np.empty(rough.shape, np.int64), len(order), rough.shape[1] - 1
    halves = keys.view(np.int32).reshape(*rough.shape, 2)[..., :: 1 if np.little_endian else -1]
    halves[..., 0] = np.arange(n + 1, dtype=np.int32)
    for upper, bits in zip(halves[..., 1], rough.view(np.int32), strict=True):
        np.bitwise_xor(bits, bits >> 31 & NO_ROW, out=upper)
    spare, least = np.empty_like(order), CACHED_ROWS if size > CACHED_ROWS else LANES
    while size > least:
        nodes, chosen = (each[: n + -n % size].reshape(-1, size) for each in (order, spare))
        nodes += (n + 1) * _widest(rough, nodes.T[(PROBES * size).astype(int)])[:, None]
        size //= 2
        keys.take(nodes, out=chosen, mode="clip").partition(size)
        np.bitwise_and(chosen, NO_ROW, out=nodes)
    if size > LANES:
        for node in order[: n + -n % size].reshape(-1, size):
            rows = np.append(np.sort(node[node < n]), n)
            local = np.minimum(np.arange(size), len(rows) - 1)
            node[:] = rows[_halved_by_selection(rough.take(rows, axis=1), local)]
    return order


def _halved_by_sorting(rough: Array, order: Array) -> Array:
    """Every level in one loop of fixed shapes, so that it compiles once."""
    places, most = jnp.arange(len(order)), max(len(order) // (2 * LANES), 1)

    def halve(level: Array, order: Array) -> Array:
        size = len(order) >> level
        probes = jnp.arange(most) * size + (PROBES * size).astype(int)[:, None]
        axes, nodes = _widest(rough, order.take(probes, mode="clip")), places // size
        return jax.lax.sort((nodes, rough[axes[nodes], order], order), num_keys=2)[2]

    return jax.lax.fori_loop(0, most.bit_length(), halve, order)


def tiles(points: Any, order: Any, size: int) -> Any:
    """The points in that order, as an array of shape (tiles, columns, size)."""
    return points.take(order, axis=1).reshape(len(points), -1, size).swapaxes(0, 1)


def build_tree(metric: Metric, points: Any, rows: Any, n_rows: Any) -> Tree:
    """The tree over `points` from `tiles`, of which the first `n_rows` are the rows `rows`."""
    xp, (n_tiles, _, size) = namespace(points), points.shape
    rows = xp.where(xp.arange(len(rows)) < n_rows, rows, NO_ROW).astype(np.int32)
    rough = metric.roughened(points)
    by_place = xp.moveaxis(rough, 2, 0).copy()
    leaves = xp.minimum(xp.arange(max(power_above(n_tiles), 2)), n_tiles - 1)

    def by_node(tile_values: Any, merge: Any) -> Any:
        levels = [tile_values[leaves]]
        while len(levels[0]) > 1:
            levels.insert(0, merge(levels[0][::2], levels[0][1::2]))
        return xp.concatenate([levels[0], *levels])

    lower, upper = by_node(by_place.min(0), xp.minimum), by_node(by_place.max(0), xp.maximum)
    overlap = xp.clip(upper[::2] - lower[1::2], -1, 1)
    extent = xp.clip(upper[1::2] - lower[::2], 1e-30, 1)
    axes = xp.where(extent > 1e-30, overlap / extent, 2).argmin(1).astype(np.int32)
    cuts = upper[::2][xp.arange(len(axes)), axes]
    counts = (xp.asarray(c, np.int32) for c in (len(leaves).bit_length() - 1, -(-n_rows // size)))
    return Tree(points, rough, rows.reshape(-1, size), lower, upper, axes, cuts, *counts)
