"""Bounds of any magnitude and offset, from noisy histograms.

The first histogram has a cell for each sign and power of two. If the rows crowd into one or two
of those, as values near 1e6 with sd 1 do, further histograms zoom in. Everything that follows the
noise only has to be sensible: the bounds are wide, and the column stage finds the shape within.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dpsynth_jax.privacy.curator import NoisyCounts
from dpsynth_jax.table.driver import histogram, sum_rows
from dpsynth_jax.table.rows import Table

# A cell is a float's sign and exponent field. Cell 0 holds the zeros, and cell NAN missing values.
EXPONENTS, BIAS = 2_048, 1_023
NAN, INFINITE = EXPONENTS - 1, 2 * EXPONENTS - 1
ZOOM_CELLS = 128
RUN_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
# Surprises, in nats: for a likely claim, for one among a few cells, and for one among all.
PLAUSIBLE, CLEAR, CERTAIN = 4.0, 12.0, 24.0

# The power of two around which each kind's encoded values usually lie.
USUAL_POWER = {"integer": 4, "real": 4, "duration": 10, "date": 14, "datetime": 50}
FRACTIONAL = "real", "duration"

Run = tuple[int, int]


@jax.jit
def count_cells(table: Table, windows: Array) -> Array:
    """Each column's rows by magnitude or, where its window is not NaN, by place in that."""
    lower, upper = windows[:, :1], windows[:, 1:]

    def statistic(chunk: Table) -> Array:
        values = chunk.values
        magnitude = (jax.lax.bitcast_convert_type(values, jnp.uint64) >> 52).astype(jnp.int32)
        magnitude = jnp.where(jnp.isinf(values), INFINITE, jnp.where(values == 0, 0, magnitude))
        place = jnp.floor((values - lower) * (ZOOM_CELLS / (upper - lower)))
        place = jnp.where((place >= 0) & (place < ZOOM_CELLS), place, INFINITE).astype(jnp.int32)
        cells = jnp.where(jnp.isnan(values), NAN, jnp.where(jnp.isnan(lower), magnitude, place))
        return histogram(cells, chunk.valid, 2 * EXPONENTS)

    return sum_rows(statistic, table)


@dataclasses.dataclass(frozen=True)
class Extent:
    """Bounds that hold about `rows` rows. A `narrow` extent is worth zooming into."""

    lower: float
    upper: float
    rows: float
    narrow: bool

    @property
    def is_zero(self) -> bool:
        return self.lower == self.upper == 0


def _best_run(
    noisy: NoisyCounts, counts: np.ndarray, penalty: np.ndarray, cells: int = 1
) -> tuple[float, Run]:
    """The run of cells that noise explains worst, and its surprise less the penalty."""
    sums, best = np.concatenate([[0], np.cumsum(counts)]), (-math.inf, (0, 0))
    for length in RUN_LENGTHS:
        surprise = noisy.surprise(sums[length:] - sums[:-length], cells * length)
        score = surprise - penalty[length // 2 :][: len(surprise)]
        start = int(score.argmax())
        best = max(best, (float(score[start]), (start, start + length - 1)))
    return best


def _grow(noisy: NoisyCounts, counts: np.ndarray, run: Run) -> Run:
    """Add cells on both sides. The further away one is, the more surprising it must be."""
    surprise = noisy.surprise(counts)
    ends = []
    for end, direction in zip(run, (-1, 1), strict=True):
        for cell in np.flatnonzero(surprise > PLAUSIBLE / 2)[::direction]:
            gap = (cell - end) * direction
            if gap > 0 and surprise[cell] > min(PLAUSIBLE / 2 + 6 * math.log2(gap), CERTAIN):
                end = int(cell)
        ends.append(end)
    return ends[0], ends[1]


def _distance_penalty(centre: float) -> np.ndarray:
    """Minus the log of a heavy-tailed prior on the exponent."""
    return np.minimum(2 * np.log1p(((np.arange(NAN) - centre) / 6) ** 2), CLEAR)


def _signed_runs(noisy: NoisyCounts, sides: np.ndarray, bar: float, kind: str) -> dict[int, Run]:
    """The exponents that the rows of each sign take."""
    usual = _distance_penalty(BIAS + USUAL_POWER[kind])
    found = {
        (1,): _best_run(noisy, sides[0], usual),
        (-1,): _best_run(noisy, sides[1], usual + 2),
        (1, -1): _best_run(noisy, sides.sum(axis=0), usual, cells=2),
    }
    signs, (score, run) = max(found.items(), key=lambda pair: pair[1])
    if score < bar:
        return {}
    runs = dict.fromkeys(signs, run)
    if len(signs) == 1:
        score, other = _best_run(noisy, sides[int(signs[0] > 0)], _distance_penalty(run[1]))
        runs |= {-signs[0]: other} if score > 2 * PLAUSIBLE else {}
    return {sign: _grow(noisy, sides[int(sign < 0)], run) for sign, run in runs.items()}


def _power(exponent_field: int) -> float:
    return math.ldexp(1, min(exponent_field - BIAS, BIAS))


def first_extent(noisy: NoisyCounts, n_rows: float, kind: str) -> Extent | None:
    """Bounds from the counts by magnitude, or None if nothing stands out from the noise."""
    (zeros, missing), whole = noisy.values[[0, NAN]], kind not in FRACTIONAL
    sides = noisy.values.reshape(2, EXPONENTS)[:, :NAN].copy()
    sides[:, : BIAS if whole else 1] = 0
    rest_exists = noisy.surprise(n_rows - zeros - missing, 2) > PLAUSIBLE
    runs = _signed_runs(noisy, sides, PLAUSIBLE if rest_exists else CLEAR, kind)
    if not runs:
        return Extent(0, 0, zeros, False) if noisy.surprise(zeros) > PLAUSIBLE else None

    # A cell's values stay below twice its power of two; as much again leaves room for the tail.
    ends = [sign * _power(outer + 2) for sign, (_, outer) in runs.items()]
    if len(runs) == 2:
        return Extent(min(ends), max(ends), n_rows, False)
    ((sign, (inner, outer)),) = runs.items()
    has_zero = noisy.surprise(zeros) > PLAUSIBLE / 2
    near = _power(inner - 1) if outer - inner < 3 else 0
    near = 0 if has_zero else max(near, whole)
    rows = float(sides[int(sign < 0), inner : outer + 1].sum())
    lower, upper = sorted([sign * near, *ends])
    return Extent(lower, upper, rows, bool(outer - inner < 3 and noisy.surprise(zeros) < CLEAR))


def zoomed(noisy: NoisyCounts, extent: Extent) -> Extent:
    """Tighter bounds from counts within `extent`, if they clearly hold its rows."""
    score, run = _best_run(noisy, noisy.values, np.zeros(ZOOM_CELLS))
    first, last = _grow(noisy, noisy.values, run)
    margin = last - first + 1
    start, stop = max(first - margin, 0), min(last + margin + 1, ZOOM_CELLS)
    lost = extent.rows - noisy.values[start:stop].sum()
    if score < CLEAR or noisy.surprise(lost, stop - start + 3) > PLAUSIBLE:
        return dataclasses.replace(extent, narrow=False)
    step = (extent.upper - extent.lower) / ZOOM_CELLS
    lower, upper = extent.lower + start * step, extent.lower + stop * step
    resolvable = step > 1e-12 * abs(lower)
    return Extent(lower, upper, extent.rows, resolvable and 8 * (stop - start) <= ZOOM_CELLS)
