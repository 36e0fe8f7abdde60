"""pandas columns to encoded numbers. No cell can raise an error or affect another's reading."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import text
from dpsynth_jax.table.column import TIMES, Column, Label
from dpsynth_jax.table.rows import padded_buffer
from dpsynth_jax.table.storage import FIRST_DAY, LAST_DAY, Storage

MAX_COLUMNS = 1_000


def in_threads(function: Callable[..., Any], *arguments: Iterable) -> list:
    """`map` on every core; NumPy, Arrow and XLA all let go of the interpreter."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        return list(pool.map(function, *arguments))


def _as_categorical(series: pd.Series) -> pd.Series:
    """An Arrow dictionary column as a Categorical, which may not list NaN among its categories."""
    encoded = pa.chunked_array(pa.array(series)).unify_dictionaries().combine_chunks()
    codes, labels = pd.factorize(encoded.dictionary.to_numpy(zero_copy_only=False))
    codes = np.append(codes, -1)[encoded.indices.cast(pa.int64()).fill_null(-1)]
    dtype = pd.CategoricalDtype(labels, encoded.type.ordered)
    return pd.Series(pd.Categorical.from_codes(codes, dtype=dtype))


def _wall_clock(series: pd.Series) -> np.ndarray:
    """Dates or times as datetime64[us], clamped first, since pandas raises on extreme ones."""
    times = pa.chunked_array(pa.array(series)).combine_chunks()
    is_days = pa.types.is_date32(times.type)
    tick = np.timedelta64(1, "D" if is_days else getattr(times.type, "unit", "ms"))
    ticks = times.view(pa.int32() if is_days else pa.int64()).fill_null(0).to_numpy()
    zone = getattr(times.type, "tz", None)
    if tick != np.timedelta64(1, "ns"):
        margin, per_day = 2 * bool(zone), int(np.timedelta64(1, "D") / tick)
        ticks = ticks.clip((FIRST_DAY + margin) * per_day, (LAST_DAY + 1 - margin) * per_day - 1)
    clock = (np.datetime64(0, "D") + ticks * tick).astype("datetime64[us]")
    clock[times.is_null().to_numpy(zero_copy_only=False)] = np.datetime64("NaT", "us")
    if zone is None:
        return clock
    zoned = pa.array(clock).cast(pa.timestamp("us", zone)).to_pandas()
    return zoned.dt.tz_localize(None).to_numpy()


class Cells:
    """One column of a confidential table, with its distinct cells spelled out at most once."""

    def __init__(self, series: pd.Series) -> None:
        arrow = getattr(series.dtype, "pyarrow_dtype", pa.null())
        self.series = _as_categorical(series) if pa.types.is_dictionary(arrow) else series
        self.storage = Storage.of(self.series.dtype)
        if not (self.storage.is_text or self.storage.kind):
            raise InputError(
                f"Column {series.name!r} has the unsupported type {series.dtype}; "
                "convert it to numbers, text, booleans or datetimes."
            )

    def _objects(self) -> tuple[np.ndarray | slice, Iterable]:
        """Python values, and each row's index among them; -1 is a missing cell."""
        series = self.series
        if self.storage.categorical:
            return series.cat.codes.to_numpy(), series.cat.categories
        if self.storage.is_text:
            # Hashing objects would merge 1 with True, and fail on a list.
            return slice(-1), series.to_numpy(object)
        if self.storage.kind in TIMES:
            codes, times = pd.factorize(_wall_clock(series))
            return codes, pd.DatetimeIndex(times)
        codes, values = pd.factorize(series)
        # A float32 is spelled by its own shortest digits, not by those of a float64.
        is_float = self.storage.numpy_dtype.kind == "f"
        return codes, values.to_numpy(self.storage.numpy_dtype) if is_float else values

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into the distinct spellings, of which the last is the missing cell."""
        rows: np.ndarray | slice = slice(-1)
        if self.storage.is_text and getattr(self.storage.dtype, "storage", None) == "pyarrow":
            texts = pa.chunked_array(pa.array(self.series)).cast(pa.large_string()).combine_chunks()
        else:
            rows, objects = self._objects()
            texts = pa.array(map(text.spell, objects), pa.large_string())
        encoded, missing = texts.dictionary_encode(), pa.nulls(1, pa.large_string())
        last = len(encoded.dictionary)
        codes = np.append(encoded.indices.fill_null(last).to_numpy(), np.int32(last))
        return codes[rows], pa.concat_arrays([encoded.dictionary, missing])

    @functools.cached_property
    def is_native(self) -> np.ndarray:
        """Which rows hold something other than a string."""
        if not self.storage.is_object:
            return np.full(len(self.series), not self.storage.is_text)
        rows, objects = self._objects()
        return np.array([*(not isinstance(each, str) for each in objects), False])[rows]

    def encode(self, column: Column) -> np.ndarray:
        assert column.type is not None
        if column.type != "categorical" and self.storage.kind:
            return self._typed(column.type)
        codes, spellings = self.distinct
        if column.type == "categorical":
            values = match_labels(spellings, column.categories or ())
        else:
            values = text.parse(spellings, column.type, column.format)
        if column.missing is not None:
            is_word = pc.equal(spellings, column.missing).fill_null(False)
            values[is_word.to_numpy(zero_copy_only=False)] = np.nan
        return values[codes]

    def _typed(self, kind: str) -> np.ndarray:
        series = self.series
        if kind in TIMES:
            return text.from_datetime64(_wall_clock(series), kind)
        if isinstance(series.dtype, np.dtype):
            values = series.to_numpy()
        else:
            values = series.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isin(values, (0, 1)), values, np.nan) if kind == "boolean" else values


def match_labels(spellings: text.Texts, categories: Sequence[Label]) -> np.ndarray:
    """Each spelling's index among the categories, or NaN. An exact match beats another spelling."""
    texts = pa.array(spellings, pa.large_string())
    labels = pa.array(map(text.spell, categories), pa.large_string())
    trim = pc.utf8_trim_whitespace
    found = pc.coalesce(pc.index_in(texts, labels), pc.index_in(trim(texts), trim(labels)))
    indices = found.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)

    meanings = enumerate(map(text.meaning, labels.to_pylist()))
    numbers: dict = {
        each: index for index, each in reversed(list(meanings)) if not isinstance(each, str)
    }
    if numbers:
        rest = np.flatnonzero(np.isnan(indices) & texts.is_valid().to_numpy(zero_copy_only=False))
        indices[rest] = [numbers.get(text.meaning(s), np.nan) for s in texts.take(rest).to_pylist()]
    return indices


def read_frame(frame: Any) -> dict[str, Cells]:
    """A table's columns by name. It checks only what is public: names and storage types."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table must be a pandas DataFrame, not {type(frame).__name__}.")
    if frame.columns.nlevels > 1:
        raise InputError("The table has several levels of column names; flatten them first.")
    if not 0 < frame.shape[1] <= MAX_COLUMNS:
        raise InputError(f"The table has {frame.shape[1]} columns; it needs 1 to {MAX_COLUMNS}.")
    names = pd.Index([str(name) for name in frame.columns])
    if names.has_duplicates:
        raise InputError(f"The column name {names[names.duplicated()][0]!r} is repeated.")
    return {name: Cells(series) for name, (_, series) in zip(names, frame.items(), strict=True)}


def encode_columns(cells: dict[str, Cells], columns: dict[str, Column]) -> tuple[np.ndarray, int]:
    """The padded values of the given columns, and the number of rows."""
    n_rows = len(next(iter(cells.values())).series)
    buffer = padded_buffer(len(columns), n_rows)

    def fill(row: np.ndarray, name: str) -> None:
        with np.errstate(all="ignore"):  # One odd float must not cause a warning.
            row[:n_rows] = cells[name].encode(columns[name])

    in_threads(fill, buffer, columns)
    return buffer, n_rows
