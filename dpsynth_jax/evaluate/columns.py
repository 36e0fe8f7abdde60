"""One column of two tables, put on a common footing for comparison."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dpsynth_jax.errors import InputError

MAX_BINS = 10
# A value that this share of the original's rows hold is a bin by itself.
POINT_MASS = 0.1


@dataclasses.dataclass(frozen=True)
class Cells:
    """Each row's cell, from 0 to `size` - 1: the original's rows first, then the synthetic ones."""

    index: NDArray[np.integer]
    size: int

    def cross(self, other: "Cells") -> "Cells":
        size = self.size * other.size
        index = np.multiply(self.index, other.size, dtype=np.int32 if size < 2**31 else np.int64)
        index += other.index
        # Never more cells than rows, or two columns of identifiers would exhaust memory.
        if size > len(index):
            index, occupied = pd.factorize(index)
            size = len(occupied)
        return Cells(index, size)


@dataclasses.dataclass(frozen=True)
class NumericPair:
    """Numbers, or times as numbers, with NaN where a cell is missing."""

    synth: NDArray[np.float64]
    orig: NDArray[np.float64]

    @functools.cached_property
    def sorted_orig(self) -> NDArray[np.float64]:
        return _sorted_present(self.orig)

    def ks(self) -> float:
        """The largest gap between the distribution functions of the cells that are present."""
        orig, synth = self.sorted_orig, _sorted_present(self.synth)
        if not (orig.size and synth.size):
            return 1.0 if orig.size or synth.size else 0.0
        # Between two of the original's values the gap is monotone, so it peaks beside one.
        values, counts = _runs(orig)
        through = np.cumsum(counts)
        ahead = np.searchsorted(synth, values, "left") / synth.size - (through - counts) / orig.size
        behind = through / orig.size - np.searchsorted(synth, values, "right") / synth.size
        return float(max(ahead.max(), behind.max()))

    def cells(self) -> Cells:
        """At most MAX_BINS bins of the original (point masses, then quantiles), and missing."""
        values, counts = _runs(self.sorted_orig)
        heavy = counts >= POINT_MASS * len(self.orig)
        points, others, through = values[heavy], values[~heavy], np.cumsum(counts[~heavy])
        cuts = np.empty(0)
        if others.size:
            shares = np.linspace(0, 1, MAX_BINS - len(points), endpoint=False)[1:]
            ranks = np.floor(shares * (through[-1] - 1))
            cuts = np.unique(others[np.searchsorted(through, ranks, "right")])

        both = np.concatenate([self.orig, self.synth])
        index = np.zeros(len(both), np.int8)
        for cut in cuts:
            index += both > cut
        special = [*(both == point for point in points), np.isnan(both)]
        for cell, rows in enumerate(special, len(cuts) + 1):
            np.putmask(index, rows, cell)
        return Cells(index, len(cuts) + 1 + len(special))


@dataclasses.dataclass(frozen=True)
class LabelPair:
    synth: pd.Series
    orig: pd.Series

    def cells(self) -> Cells:
        """A cell for each label of the original, one for missing, and one for all other labels."""
        orig_index, orig_labels = pd.factorize(self.orig)
        synth_index, synth_labels = pd.factorize(self.synth)
        known = {label: cell for cell, label in enumerate(orig_labels)}
        renumbered = [*(known.get(label, len(known)) for label in synth_labels), -1]
        index = np.concatenate([orig_index, np.array(renumbered)[synth_index]], dtype=np.int32)
        return Cells(index + 1, len(known) + 2)


def pair_columns(synth: pd.DataFrame, orig: pd.DataFrame) -> list[NumericPair | LabelPair]:
    """The original's columns with their synthetic twins. Its dtypes say which hold numbers."""
    for role, table in (("synthetic", synth), ("original", orig)):
        if not isinstance(table, pd.DataFrame) or table.empty:
            raise InputError(f"The {role} table must be a DataFrame with rows and columns.")
        if table.columns.has_duplicates:
            raise InputError(f"The {role} table repeats a column name.")
    if absent := [name for name in orig if name not in synth]:
        raise InputError(f"The synthetic table lacks the column {absent[0]!r}.")
    return [_pair(synth[name], orig[name]) for name in orig]


def _pair(synth: pd.Series, orig: pd.Series) -> NumericPair | LabelPair:
    if _kind(orig) == "labels":
        return LabelPair(synth, orig)
    if _kind(synth) != _kind(orig) and synth.notna().any():
        raise InputError(
            f"Column {orig.name!r} holds {_kind(orig)} in the original, "
            f"but {_kind(synth)} in the synthetic table."
        )
    return NumericPair(_as_floats(synth), _as_floats(orig))


def _kind(column: pd.Series) -> str:
    kinds = {"i": "numbers", "u": "numbers", "f": "numbers", "M": "times", "m": "durations"}
    return kinds.get(column.dtype.kind, "labels")


def _as_floats(column: pd.Series) -> NDArray[np.float64]:
    if column.dtype.kind in "Mm":
        ticks = column.to_numpy(f"{column.dtype.kind}8[us]")
        return np.where(column.isna(), np.nan, ticks.view(np.int64))
    return column.to_numpy(np.float64, na_value=np.nan)


def _sorted_present(values: NDArray[np.float64]) -> NDArray[np.float64]:
    ordered = np.sort(values)
    return ordered[: np.searchsorted(ordered, np.nan)]


def _runs(ordered: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The distinct values of a sorted array, and how often each occurs."""
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    starts = np.flatnonzero(is_first)
    return ordered[starts], np.diff(starts, append=len(ordered))
