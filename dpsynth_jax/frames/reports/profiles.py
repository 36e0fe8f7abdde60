"""A column's chart: a histogram, and bars for labels, common values and missing cells."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from dpsynth_jax.evaluate.ordered import Binning
from dpsynth_jax.frames.reports.pages import counted
from dpsynth_jax.frames.shared_column import SharedColumn
from dpsynth_jax.table import text
from dpsynth_jax.table.column import TIMES

MOST_BARS, MOST_POINTS, FEWEST_BINS, MOST_BINS = 8, 3, 10, 36
LONGEST_LABEL = 200
# This share at each end is folded into the end bin if it would stretch the axis by more than REACH.
TAIL, REACH, FEWEST_TRIMMED = 0.005, 0.3, 30


class Bar(NamedTuple):
    """`shares` are the synthetic table's and the original's. `is_label` means the user's text."""

    name: str
    shares: list[float]
    is_label: bool = True


@dataclasses.dataclass(frozen=True)
class Profile:
    """`bins` holds each table's shares, and `ends` names the first bin and the last."""

    name: str
    kind: str
    bars: list[Bar]
    bins: list[list[float]] = dataclasses.field(default_factory=list)
    ends: tuple[str, ...] = ()
    medians: tuple[str, ...] = ()


def profile(column: SharedColumn) -> Profile:
    if not column.labelled:
        return _of_numbers(column)
    size = len(column.labels)
    shares = np.array([np.bincount(x, minlength=size + 1) / len(x) for x in column.sides[:2]])
    # The greater of the two shares, so that a label which the synthesizer invents shows too.
    order = np.argsort(-shares[:, :size].max(axis=0), stable=True)
    order = order[shares[:, order].any(axis=0)]
    shown, rest = np.split(order, [MOST_BARS - (len(order) > MOST_BARS)])
    bars = [
        Bar(column.labels[index][:LONGEST_LABEL], shares[:, index].tolist())
        for index in (np.sort(shown) if column.ordered else shown)
    ]
    if len(rest):
        bars.append(Bar(counted(len(rest), "other"), shares[:, rest].sum(axis=1).tolist(), False))
    return Profile(column.name, column.kind, bars + _missing(shares[:, size].tolist()))


def _missing(shares: list[float]) -> list[Bar]:
    return [Bar("missing", shares, False)] * any(shares)


def _of_numbers(column: SharedColumn) -> Profile:
    sides, kind = [np.sort(side) for side in column.sides[:2]], column.kind
    present = [side[: np.searchsorted(side, np.nan)] for side in sides]
    missing = _missing([1 - len(x) / len(side) for x, side in zip(present, sides, strict=True)])
    distinct = np.unique(np.concatenate(present))
    if not len(distinct):
        return Profile(column.name, kind, missing)
    span = distinct[-1] - distinct[0]
    if len(distinct) <= MOST_BARS:
        points = distinct
    elif kind != "real" and span < MOST_BINS:
        points = distinct[:0]
    else:
        # A value that many rows share would flatten the histogram of the rest.
        real: Any = sides[1]
        points = np.asarray(Binning.of(real, len(real)).points[:MOST_POINTS])
    bars = [
        Bar(spell(point, kind), [float(np.mean(side == point)) for side in sides])
        for point in points[points == points]
    ]
    rest = [x[~np.isin(x, points)] for x in present]
    if not any(map(len, rest)):
        return Profile(column.name, kind, bars + missing)
    counts, ends, span = _histogram(rest, kind)
    bins = [(count / len(side)).tolist() for count, side in zip(counts, sides, strict=True)]
    medians = tuple(spell(x[len(x) // 2], kind, span) if len(x) else "n/a" for x in present)
    return Profile(column.name, kind, bars + missing, bins, ends, medians)


def _histogram(sides: list[np.ndarray], kind: str) -> tuple[list[np.ndarray], tuple, float]:
    """The counts of sorted values in even bins, the names of the two ends, and their distance."""
    filled = [x for x in sides if len(x)]
    cuts = [(x, math.ceil(TAIL * len(x)) * (len(x) >= FEWEST_TRIMMED)) for x in filled]
    lower, upper = min(x[cut] for x, cut in cuts), max(x[-1 - cut] for x, cut in cuts)
    least, most = min(x[0] for x in filled), max(x[-1] for x in filled)
    reach = REACH * (upper - lower) or np.inf
    lower, upper = (
        least if lower - least < reach else lower,
        most if most - upper < reach else upper,
    )
    n_bins = int(np.clip(math.sqrt(min(map(len, filled))), FEWEST_BINS, MOST_BINS))
    width = (upper - lower) / n_bins or 1
    if kind != "real":
        # Each bin holds equally many whole values, or the histogram would look like a comb.
        width = 1 if upper - lower < MOST_BINS else np.ceil(width)
        n_bins = int((upper - lower) // width) + 1
    edges = lower + width * np.arange(1, n_bins)
    counts = [np.diff(np.searchsorted(x, edges), prepend=0, append=len(x)) for x in sides]
    below, above, span = "≤ " * int(least < lower), "≥ " * int(most > upper), upper - lower
    return counts, (below + spell(lower, kind, span), above + spell(upper, kind, span)), span


def spell(value: float, kind: str, span: float = 0) -> str:
    """An encoded value, to as many digits as tell it from others in the span; or else in full."""
    if kind in TIMES:
        time = text.as_datetime64(np.array([value]), kind)[0]
        by_day = kind == "date" or span > 30 * text.MICROSECONDS_A_DAY
        return str(time.astype("M8[D]" if by_day else "M8[s]")).replace("T", " ")
    if span > 0:
        value = round(float(value), 2 - math.floor(math.log10(span)))
    return f"{value + 0:{',' * int(abs(value) >= 1e4)}.15g}"
