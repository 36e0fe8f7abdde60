"""One column of the tables that a report compares, read in the same way from each."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import text
from dpsynth_jax.table.column import BOUNDED, MAX_CATEGORIES, MAX_MAGNITUDE, TIMES, Column, Kind
from dpsynth_jax.table.discovery.kinds import Tally, count_votes
from dpsynth_jax.table.discovery.labels import in_public_order
from dpsynth_jax.table.encoding import Cells, match_labels
from dpsynth_jax.table.storage import Storage

ROLES = ("synthetic", "original", "holdout")
VOTERS = 4_096
# A column of text is numbers or dates if no more than this share of its cells are something else.
STRAYS = 0.1


@dataclasses.dataclass(frozen=True)
class SharedColumn:
    """`sides` holds the synthetic, original and holdout cells. Do not write to them.

    Numbers, days and microseconds are float64, with NaN where missing and with infinite cells
    clamped to `limits`, the finite range over all sides. Categories and booleans are int32 indices
    into `labels`, the original's first, and `len(labels)` is a missing cell.
    """

    name: str
    kind: Kind
    sides: tuple[np.ndarray, ...]
    limits: tuple[float, float]
    labels: tuple[str, ...] = ()
    ordered: bool = False

    @property
    def labelled(self) -> bool:
        return self.kind not in BOUNDED

    @property
    def synth(self) -> np.ndarray:
        return self.sides[0]

    @property
    def orig(self) -> np.ndarray:
        return self.sides[1]

    @property
    def description(self) -> Column:
        if self.kind == "categorical":
            return Column(self.kind, categories=self.labels, nullable=True, ordered=self.ordered)
        lower, upper = (None, None) if self.labelled else self.limits
        return Column(self.kind, lower, upper, nullable=True)

    def floats(self, side: int) -> np.ndarray:
        """One side as a `Table` holds it."""
        cells = self.sides[side]
        return np.where(cells == len(self.labels), np.nan, cells) if self.labelled else cells


def share_column(name: str, series: Sequence[pd.Series], declared: Column) -> SharedColumn:
    sides = [_cells(each) for each in series]
    kind = declared.type or _kind(sides[1]) or _kind(sides[0]) or "real"
    if kind == "categorical":
        return _share_labels(name, sides, declared)
    values = [
        _numbers(name, role, cells, kind, declared)
        for role, cells in zip(ROLES, sides, strict=False)
    ]
    if kind == "boolean":
        codes = tuple(np.nan_to_num(side, nan=2).astype(np.int32) for side in values)
        return SharedColumn(name, kind, codes, (0, 1), ("False", "True"))
    limits = _range(values)
    if not max(map(abs, limits)) <= MAX_MAGNITUDE:
        limits = _range([side[np.isfinite(side)] for side in values])
        limits = tuple(np.clip(np.nan_to_num(limits), -MAX_MAGNITUDE, MAX_MAGNITUDE).tolist())
        values = [side.clip(*limits) for side in values]
    if kind == "integer" and any(
        cells.storage.kind != "integer" and (side % 1 > 0).any()
        for cells, side in zip(sides, values, strict=True)
    ):
        kind = "real"
    return SharedColumn(name, kind, tuple(values), limits)


def _range(sides: Sequence[np.ndarray]) -> tuple:
    ends = [[end.reduce(side, initial=np.nan) for side in sides] for end in (np.fmin, np.fmax)]
    return float(np.fmin.reduce(ends[0])), float(np.fmax.reduce(ends[1]))


def _cells(series: pd.Series) -> Cells:
    storage = Storage.of(series.dtype)
    if series.dtype.kind == "m":
        series = series.dt.total_seconds()
    elif isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    elif isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(np.asarray(series))
    elif isinstance(series.dtype, pd.IntervalDtype):
        series = series.astype("category")
    elif storage.is_text and not storage.categorical:
        # Objects that are all strings need not be spelled one at a time.
        with contextlib.suppress(pa.ArrowException, TypeError, ValueError):
            strings = pa.array(series, pa.large_string(), from_pandas=True)
            series = pd.Series(pd.arrays.ArrowExtensionArray(strings), name=series.name)
    return Cells(series)


def _tally(cells: Cells, kind: Kind | None) -> Tally:
    """How evenly spaced cells of a column of text are written."""
    if len(cells.series) > 2 * VOTERS:
        codes, spellings = cells.distinct
        rows = np.flatnonzero(~_is_absent(spellings, text.MISSING_WORDS)[codes])
        cells = Cells(cells.series.iloc[rows[:: len(rows) // VOTERS + 1]]) if len(rows) else cells
    return Tally(count_votes(cells, kind))


def _is_absent(spellings: pa.Array, words: Sequence[str | None]) -> np.ndarray:
    trimmed = pc.utf8_trim_whitespace(spellings).fill_null("")
    return pc.is_in(trimmed, pa.array(["", *words], trimmed.type)).to_numpy(zero_copy_only=False)


def _kind(cells: Cells) -> Kind | None:
    """What the column holds; None if it holds nothing."""
    if not cells.storage.is_text:
        is_empty = pd.isna(cells.series.iloc[0]) and cells.series.isna().all()
        return None if is_empty else cells.storage.kind
    codes, spellings = cells.distinct
    if _is_absent(spellings, ()).all():
        return None
    if cells.storage.categorical:
        return "categorical"
    # Voting is slow, and plain words settle most columns without it.
    may_be_typed = pc.match_substring_regex(spellings, r"\d|(?i:^\s*(true|false)\s*$)")
    is_typed = may_be_typed.fill_null(False).to_numpy(zero_copy_only=False)
    is_word = ~is_typed & ~_is_absent(spellings, (*text.MISSING_WORDS, "inf", "-inf"))
    counts = np.bincount(codes, minlength=len(spellings))
    if not is_typed.any() or counts[is_word].sum() > 2 * STRAYS * counts[is_typed].sum():
        return "categorical"
    tally = _tally(cells, None)
    return "categorical" if tally.others > STRAYS * tally.typed else tally.kind


def _numbers(name: str, role: str, cells: Cells, kind: Kind, declared: Column) -> np.ndarray:
    """One side of a column that is not categorical. A stray cell that does not parse is missing."""
    column = declared.replace(type=kind)
    if cells.storage.is_text:
        # The schema's format is that of the real rows; a synthesizer may write another.
        if kind != "boolean" and (declared.format is None or role == ROLES[0]):
            with contextlib.suppress(*([InputError] if declared.format else [])):
                column = column.replace(format=_tally(cells, kind).format(name, column))
        values = cells.encode(column)
        codes, spellings = cells.distinct
        present = ~_is_absent(spellings, (*text.MISSING_WORDS, declared.missing))[codes]
    elif (kind in TIMES) != (cells.storage.kind in TIMES):
        values, present = np.full(len(cells.series), np.nan), cells.series.notna().to_numpy()
    else:
        values = cells.encode(column).astype(np.float64, copy=False)
        if kind != "boolean":
            return values
        present = cells.series.notna().to_numpy()
    unread = np.flatnonzero(present & np.isnan(values))
    if len(unread) > max(STRAYS, declared.type is not None) * present.sum():
        raise InputError(
            f"Column {name!r} is of type {kind}, but the {role} table has cells such as "
            f"{str(cells.series.iloc[unread[0]])!r}; to compare them as labels, declare it "
            "categorical in a schema."
        )
    return values


def _share_labels(name: str, sides: Sequence[Cells], declared: Column) -> SharedColumn:
    labels = pa.array(map(text.spell, declared.categories or ()), pa.large_string())
    codes = {}
    for side in (1, 0, 2)[: len(sides)]:
        rows, spellings = sides[side].distinct
        used = ~_is_absent(spellings, [declared.missing])
        if sides[side].storage.categorical:
            used &= np.bincount(rows, minlength=len(used)) > 0
        found = pc.index_in(spellings, labels).fill_null(-1).to_numpy().copy()
        is_short = len(labels) + len(spellings) <= MAX_CATEGORIES
        if len(labels) and is_short and (used & (found < 0)).any():
            found = np.nan_to_num(match_labels(spellings, labels.to_pylist()), nan=-1)
        new = spellings.filter(used & (found < 0))
        if is_short:
            new = pa.array(in_public_order(new.to_pylist(), sides[side]), new.type)
        places = pc.index_in(spellings, new).fill_null(-1).to_numpy()
        codes[side] = rows, np.where(places < 0, found, places + len(labels)).astype(np.int32)
        labels = pa.concat_arrays([labels, new])
    indices = tuple(
        np.where(found < 0, np.int32(len(labels)), found).take(rows)
        for _, (rows, found) in sorted(codes.items())
    )
    ordered = bool(declared.ordered or sides[1].storage.ordered)
    limits = 0, max(len(labels) - 1, 0)
    return SharedColumn(name, "categorical", indices, limits, tuple(labels.to_pylist()), ordered)
