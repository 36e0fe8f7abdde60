"""Total variation between the marginals of one, two or three columns, beside its floor.

A numeric column is cut into the original's `Binning`. Missing is a value like the others.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float64, Int

from dpsynth_jax.errors import check_count
from dpsynth_jax.evaluate.labels import merge_rare, most_labels
from dpsynth_jax.evaluate.ordered import N_CELLS, Binning, in_order
from dpsynth_jax.evaluate.rows import Rows, metric, tally
from dpsynth_jax.evaluate.yardstick import Yardstick
from dpsynth_jax.pytree import pytree

MAX_WAY = 3
MAX_MARGINALS = 5_000
MAX_CELLS = 2**18
# Counting several marginals in one table pays if that has this many rows to a cell.
ROWS_A_CELL = 24
LOOK_AHEAD = 500


@pytree
class TotalVariation:
    """For each marginal, its columns and a distance from 0 to 1.

    `floors` is the expected distance of a resample of the original's rows, as many as the synthetic
    table has. `chances` is that of two samples of one population, which is higher.
    """

    columns: Int[Array, "marginals way"]
    distances: Float64[Array, " marginals"]
    floors: Float64[Array, " marginals"]
    chances: Float64[Array, " marginals"]


@metric
def total_variation(
    synth: Rows,
    orig: Rows,
    ways: Sequence[int] = (1, 2, 3),
    most: int | Sequence[int] = MAX_MARGINALS,
) -> dict[int, TotalVariation]:
    """The marginals of each way that the table has the columns for: all, or `most` at random.

    `most` may give a number for each of the three ways. Single columns are never sampled.
    """
    for way in ways:
        check_count("A marginal's way", way, 1, MAX_WAY)
    limits = np.broadcast_to(most, MAX_WAY).tolist()
    check_count("most", min(limits), 1, 2**31)
    sides, yardstick = _binned(synth, orig), Yardstick.of(synth.count, orig.count)

    def score(way: int) -> TotalVariation:
        def fits(kept: np.ndarray) -> bool:
            return way == 1 or math.prod(sorted(_n_cells(kept).tolist())[-way:]) <= MAX_CELLS

        kept = np.minimum(orig.sizes, most_labels(orig.sizes, fits))
        merged = merge_rare(sides, np.where(kept, kept, N_CELLS))
        chosen: Any = choose_marginals(len(kept), way, limits[way - 1])
        measure = _on_host if orig.xp is np else _on_device
        return TotalVariation(chosen, *measure(merged, chosen, _n_cells(kept), yardstick).T)

    return {way: score(way) for way in ways if way <= len(orig.sizes)}


def choose_marginals(n_columns: int, way: int, most: int) -> np.ndarray:
    """The choice depends on the arguments alone, so scores of one table can be compared."""
    random = np.random.default_rng(0)
    if way > 1 and math.comb(n_columns, way) > 4 * most + 64:
        chosen = np.sort(random.integers(n_columns, size=(4 * most + 64, way)), axis=1)
        chosen = np.unique(chosen[np.diff(chosen, axis=1).all(axis=1)], axis=0)
    else:
        chosen = np.array(list(itertools.combinations(range(n_columns), way)))
    return chosen if way == 1 else chosen[np.sort(random.permutation(len(chosen))[:most])]


def _n_cells(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes + 1, N_CELLS)


def _binned(synth: Rows, orig: Rows) -> list[Rows]:
    """Both tables with their numbers as labels."""

    def cells(a: Array, b: Array) -> tuple:
        bins = Binning.of(in_order(b, orig.valid), orig.count)
        return bins.cells(a), bins.cells(b)

    numbers = np.flatnonzero(np.equal(orig.sizes, 0)).tolist()
    if not numbers:
        return [synth, orig]
    binned = orig.each(cells, *([side.columns[j] for j in numbers] for side in (synth, orig)))
    sizes, sides = tuple(size or N_CELLS - 1 for size in orig.sizes), []
    for side, rows in zip((synth, orig), binned, strict=True):
        columns = dict(enumerate(side.columns)) | dict(zip(numbers, rows, strict=True))
        sides.append(dataclasses.replace(side, columns=tuple(columns.values()), sizes=sizes))
    return sides


def _count(columns: Sequence[Array], valid: Any, n_cells: Any, room: int) -> Array:
    crossed = columns[0].astype(np.min_scalar_type(room))
    for cells, size in zip(columns[1:], n_cells[1:], strict=True):
        crossed *= size
        crossed += cells.astype(crossed.dtype, copy=False)
    return tally(crossed, valid, room)


def _on_device(sides: list[Rows], chosen: Any, n_cells: np.ndarray, yardstick: Yardstick) -> Array:
    """One loop serves all marginals, in as many cells as the largest has."""
    xp, room = sides[0].xp, int(n_cells[chosen].prod(axis=1).max())
    tables = [(xp.stack(side.columns), side.valid) for side in sides]

    def score(columns: Array, sizes: Array) -> Array:
        synth, orig = (_count(cells[columns], valid, sizes, room) for cells, valid in tables)
        return yardstick.measure(synth, orig)

    return sides[0].each(score, chosen, n_cells[chosen].astype(np.min_scalar_type(room)))


def _on_host(sides: list[Rows], chosen: Any, n_cells: np.ndarray, yardstick: Yardstick) -> Any:
    """Count blocks of columns, and sum each marginal out of one."""
    scores = np.empty((len(chosen), 3))

    def score(block: list[int], members: np.ndarray) -> None:
        shape = n_cells[block].tolist()
        counts = [
            _count([side.columns[j] for j in block], True, shape, math.prod(shape)).reshape(shape)
            for side in sides
        ]
        for member in members:
            others = tuple(axis for axis, j in enumerate(block) if j not in chosen[member])
            synth, orig = (each.sum(axis=others) for each in counts)
            scores[member] = yardstick.measure(synth, orig)

    room = min(max(map(len, sides)) // ROWS_A_CELL, MAX_CELLS)
    max(sides, key=len).side_by_side(score, *zip(*_blocks(chosen, n_cells, room), strict=True))
    return scores


def _blocks(chosen: np.ndarray, n_cells: np.ndarray, room: int) -> Iterator[tuple]:
    """Sets of columns that cover the marginals, each grown by the column that completes most."""
    pending = np.arange(len(chosen))
    while len(pending):
        inside, columns = np.zeros(len(n_cells), bool), chosen[pending[:LOOK_AHEAD]]
        inside[columns[0]] = True
        while True:
            outside = ~inside[columns]
            lacking = functools.reduce(np.add, outside.T.view(np.uint8))
            gains = np.bincount(columns[outside & (lacking == 1)[:, None]], minlength=len(n_cells))
            gains *= n_cells * n_cells[inside].prod() <= room
            if not gains.any():
                break
            inside[gains.argmax()] = True
        yield np.flatnonzero(inside).tolist(), pending[:LOOK_AHEAD][lacking == 0]
        pending = np.append(pending[:LOOK_AHEAD][lacking > 0], pending[LOOK_AHEAD:])
