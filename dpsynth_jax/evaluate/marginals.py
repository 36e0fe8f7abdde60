"""Total variation between the marginals of one, two or three columns, beside its floor.

A numeric column is cut into the original's `Bins`. Missing is a value like the others.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import binom
from jaxtyping import Array, Float64, Int

from dpsynth_jax.errors import check_count
from dpsynth_jax.evaluate.labels import capacity, label_cells, label_sizes, merge_rare, most_labels
from dpsynth_jax.evaluate.ordered import N_CELLS, Bins, Sorted, sorted_column
from dpsynth_jax.evaluate.running import check_tables, each, fold_rows, namespace, tally
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table

MAX_WAY = 3
MAX_MARGINALS = 5_000
MAX_CELLS = 2**18 - 1
EXACT_COUNTS = 4_096


@pytree
class TotalVariation:
    """For each marginal, its columns and a distance from 0 to 1.

    `floors` is the expected distance of a resample of the original's rows, as many as the synthetic
    table has.
    """

    columns: Int[Array, "marginals way"]
    distances: Float64[Array, " marginals"]
    floors: Float64[Array, " marginals"]


def total_variation(
    synth: Table, orig: Table, ways: Sequence[int] = (1, 2, 3), most: int = MAX_MARGINALS
) -> dict[int, TotalVariation]:
    """The marginals of each way that the table has the columns for: all, or `most` at random."""
    check_tables(synth, orig)
    for way in ways:
        check_count("A marginal's way", way, 1, MAX_WAY)
    xp, sizes = namespace(synth, orig), label_sizes(orig)
    bins, valid = bins_of(synth, orig), [synth.valid, orig.valid]
    n_rows = xp.stack([xp.count_nonzero(xp.asarray(mask)) for mask in valid])
    small_gaps = _expected_gaps(n_rows)

    @functools.cache
    def encoded(limit: int) -> tuple[list[Array], np.ndarray]:
        kept = np.minimum(sizes, limit)
        dtype = np.min_scalar_type(max(limit, 255))
        tables = merge_rare((synth, orig), limit)
        return [_cells(table.values, bins, kept, dtype) for table in tables], _n_cells(kept)

    def score(way: int) -> TotalVariation:
        def fits(kept: np.ndarray) -> bool:
            return way == 1 or math.prod(sorted(_n_cells(kept).tolist())[-way:]) <= MAX_CELLS

        cells, n_cells = encoded(most_labels(sizes, fits))
        columns = choose_marginals(len(sizes), way, most)
        spans = np.cumprod(n_cells[columns], axis=1)
        # One program serves every way: the columns that a marginal lacks have a stride of 0.
        plans = np.zeros((len(columns), 2, MAX_WAY), np.int32)
        plans[:, 0, :way], plans[:, 1, :way] = columns, spans // n_cells[columns]
        rooms = np.array([capacity(span) for span in spans[:, -1].tolist()])
        parts = [
            each(
                functools.partial(_distance, cells, valid, small_gaps, room=room),
                plans[rooms == room],
                synth,
                orig,
            )
            for room in np.unique(rooms).tolist()
        ]
        order = np.argsort(np.argsort(rooms, kind="stable"))
        return TotalVariation(xp.asarray(columns), *xp.concatenate(parts)[order].T)

    return {way: score(way) for way in ways if way <= len(sizes)}


def choose_marginals(n_columns: int, way: int, most: int) -> np.ndarray:
    """The choice depends on the arguments alone, so scores of one table can be compared."""
    random = np.random.default_rng(0)
    if way > 1 and math.comb(n_columns, way) > 4 * most:
        chosen = np.sort(random.integers(n_columns, size=(4 * most, way)), axis=1)
        chosen = np.unique(chosen[np.diff(chosen, axis=1).all(axis=1)], axis=0)
    else:
        chosen = np.array(list(itertools.combinations(range(n_columns), way)))
    return chosen if way == 1 else chosen[np.sort(random.permutation(len(chosen))[:most])]


def bins_of(synth: Table, orig: Table) -> Bins:
    """The original's bins for every column. Those of a labelled column mean nothing."""
    xp, is_number = namespace(synth, orig), label_sizes(orig) == 0
    columns = np.flatnonzero(is_number) if is_number.any() else np.zeros(1, int)
    bins = each(lambda j: _bins(sorted_column(xp, orig, j), orig.valid), columns, synth, orig)
    return jax.tree.map(lambda rows: rows[np.maximum(np.cumsum(is_number) - 1, 0)], bins)


def _n_cells(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes > 0, sizes + 1, N_CELLS)


@jax.jit
def _bins(ordered: Sorted, valid: Array) -> Bins:
    return Bins.of(ordered, valid.sum())


@functools.partial(jax.jit, static_argnames="dtype")
def _cells(values: Array, bins: Bins, sizes: Array, dtype: np.dtype) -> Array:
    def of_column(values: Array, bins: Bins, size: Array) -> Array:
        return jnp.where(size > 0, label_cells(values, size), bins.cells(values)).astype(dtype)

    return jax.vmap(of_column)(values, bins, sizes)


@jax.jit
def _expected_gaps(n_rows: Array) -> Array:
    """The mean absolute error of a resampled share, for each small count, by de Moivre's formula."""
    m, n = n_rows.astype(float)
    share = jnp.minimum(np.arange(EXACT_COUNTS) / n, 1)
    above = jnp.floor(m * share) + 1
    return 2 * above * (1 - share) * binom.pmf(above, m, share) / m


@functools.partial(jax.jit, static_argnames="room")
def _distance(
    cells: list[Array], valid: list[Array], small_gaps: Array, plan: Array, room: int
) -> Array:
    columns, strides = plan

    def count(cells: Array, valid: Array) -> Array:
        def add(counts: Array, start: Array, valid: Array) -> Array:
            parts = (jax.lax.dynamic_slice(cells, (j, start), (1, len(valid)))[0] for j in columns)
            crossed = sum(
                part.astype(jnp.int32) * s for part, s in zip(parts, strides, strict=True)
            )
            return tally(counts, crossed, valid)

        return fold_rows(add, jnp.zeros(room + 1, jnp.int32), valid, width=1)[:room]

    synth, orig = map(count, cells, valid)
    m, share = synth.sum(dtype=float), orig / orig.sum(dtype=float)
    variance = share * (1 - share)
    large_gaps = jnp.minimum(jnp.sqrt(2 * variance / (np.pi * m)), 2 * variance)
    gaps = jnp.where(orig < EXACT_COUNTS, small_gaps.at[orig].get(mode="clip"), large_gaps)
    return jnp.stack([abs(synth / m - share).sum(), gaps.sum()]) / 2
