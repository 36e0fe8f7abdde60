"""pandas columns to encoded numbers. No cell can raise an error or affect another's reading."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import durations, text
from dpsynth_jax.table.column import TIMES, Column, Label
from dpsynth_jax.table.storage import FIRST_DAY, LAST_DAY, Storage

MAX_COLUMNS = 1_000
MAX_CELL_CHARACTERS = 10_000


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
    if tick == np.timedelta64(1, "ns"):  # NumPy's own conversion overflows on the earliest.
        ticks, tick = ticks // 1_000, np.timedelta64(1, "us")
    else:
        margin, per_day = 2 * bool(zone), int(np.timedelta64(1, "D") / tick)
        ticks = ticks.clip((FIRST_DAY + margin) * per_day, (LAST_DAY + 1 - margin) * per_day - 1)
    clock = (np.datetime64(0, "D") + ticks * tick).astype("datetime64[us]")
    clock[times.is_null().to_numpy(zero_copy_only=False)] = np.datetime64("NaT", "us")
    if zone is None:
        return clock
    zoned = pa.array(clock).cast(pa.timestamp("us", zone)).to_pandas()
    return zoned.dt.tz_localize(None).to_numpy()


def _holds_strings(series: pd.Series) -> bool:
    """Whether it is an Arrow column of strings, or of codes for them."""
    arrow = getattr(series.dtype, "pyarrow_dtype", None)
    if arrow is not None and pa.types.is_dictionary(arrow):
        return arrow.value_type in (pa.string(), pa.large_string())
    return Storage.of(series.dtype).is_text and getattr(series.dtype, "storage", None) == "pyarrow"


def narrowed(values: np.ndarray) -> np.ndarray:
    """The same numbers in as few bytes as hold them."""
    with np.errstate(all="ignore"):
        for dtype in map(np.dtype, ("i1", "i2", "f4", "i4")):
            if dtype.itemsize >= values.itemsize:
                break
            for part in values[:256], values:  # Most types fail on the first few.
                narrow = part.astype(dtype)
                if not ((narrow == part) | (dtype.kind == "f" and np.isnan(part))).all():
                    break
            else:
                return narrow
    return values


class Spelled:
    """A column as each row's index into its distinct spellings, of which the last is missing.

    `is_native` marks the rows that held something other than a string.
    """

    def __init__(
        self, storage: Storage, distinct: tuple[np.ndarray, pa.Array], is_native: Any
    ) -> None:
        self.storage, self.distinct, self.is_native = storage, distinct, is_native

    def take(self, rows: np.ndarray | slice) -> "Spelled":
        (codes, spellings), is_native = self.distinct, self.is_native
        is_native = is_native[rows] if np.ndim(is_native) else is_native
        return Spelled(self.storage, (narrowed(codes[rows]), spellings), is_native)

    def encode(self, column: Column) -> np.ndarray:
        assert column.type is not None
        codes, spellings = self.distinct
        if column.type == "categorical":
            values = match_labels(spellings, column.categories or ())
        else:
            values = text.parse(spellings, column.type, column.format)
        if column.missing is not None:
            is_word = pc.equal(spellings, column.missing).fill_null(False)
            values[is_word.to_numpy(zero_copy_only=False)] = np.nan
        return values.take(codes)


class Cells(Spelled):
    """One column of a confidential table, with its distinct cells spelled out at most once.

    `storage` is for a batch of a longer column, which may come as codes where that holds text.
    """

    def __init__(self, series: pd.Series, storage: Storage | None = None) -> None:
        arrow = getattr(series.dtype, "pyarrow_dtype", pa.null())
        is_coded = pa.types.is_dictionary(arrow) and not (storage and _holds_strings(series))
        self.series = _as_categorical(series) if is_coded else series
        self.storage = storage or Storage.of(self.series.dtype)
        if not (self.storage.is_text or self.storage.kind):
            raise InputError(
                f"Column {series.name!r} has the unsupported type {series.dtype}; "
                "convert it to numbers, text, booleans, datetimes or durations."
            )

    def take(self, rows: np.ndarray | slice) -> Spelled:
        return Cells(self.series.iloc[rows], self.storage)

    def spelled(self) -> Spelled:
        """Without the series, and so small enough to keep."""
        return super().take(slice(None))

    def _objects(self) -> tuple[np.ndarray | slice, Iterable]:
        """Python values, and each row's index among them; -1 is a missing cell."""
        series = self.series
        if isinstance(series.dtype, pd.CategoricalDtype):
            return series.cat.codes.to_numpy(), series.cat.categories
        if self.storage.is_text:
            # Hashing objects would merge 1 with True, and fail on a list.
            return slice(-1), series.to_numpy(object)
        if self.storage.kind in TIMES:
            codes, times = pd.factorize(_wall_clock(series))
            return codes, pd.DatetimeIndex(times)
        if self.storage.kind == "duration":  # As NumPy's scalars, which hold any count of ticks.
            return pd.factorize(pa.array(series).to_numpy(zero_copy_only=False))
        codes, values = pd.factorize(series)
        # A float32 is spelled by its own shortest digits, not by those of a float64.
        is_float = self.storage.numpy_dtype.kind == "f"
        return codes, values.to_numpy(self.storage.numpy_dtype) if is_float else values

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, pa.Array]:  # type: ignore[override]
        rows: np.ndarray | slice = slice(-1)
        if _holds_strings(self.series):
            texts = pa.chunked_array(pa.array(self.series))
            if pa.types.is_dictionary(texts.type):
                coded = texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
                rows = coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
                texts = pa.chunked_array([coded.dictionary])
            texts = texts.cast(pa.large_string())
        else:
            rows, objects = self._objects()
            texts = pa.chunked_array([pa.array(map(text.spell, objects), pa.large_string())])
        # Joining the chunks before this would copy all the text.
        encoded, missing = texts.dictionary_encode().combine_chunks(), pa.nulls(1, texts.type)
        is_long = pc.greater(pc.utf8_length(encoded.dictionary), MAX_CELL_CHARACTERS)
        if pc.any(is_long).as_py():
            kept = pc.if_else(is_long.take(encoded.indices), None, texts)
            encoded = kept.dictionary_encode().combine_chunks()
        last = len(encoded.dictionary)
        codes = np.append(encoded.indices.fill_null(last).to_numpy(), np.int32(last))
        codes = codes[rows] if isinstance(rows, slice) else codes.take(rows)
        return codes, pa.concat_arrays([encoded.dictionary, missing])

    @functools.cached_property
    def is_native(self) -> Any:
        if not self.storage.is_object or _holds_strings(self.series):
            return np.bool_(not self.storage.is_text)
        rows, objects = self._objects()
        return np.array([*(not isinstance(each, str) for each in objects), False])[rows]

    def encode(self, column: Column) -> np.ndarray:
        if column.type is None or column.type == "categorical" or not self.storage.kind:
            return super().encode(column)
        with np.errstate(all="ignore"):  # One odd float must not cause a warning.
            return self._typed(column.type)

    def _typed(self, kind: str) -> np.ndarray:
        series, arrow = self.series, getattr(self.series.dtype, "pyarrow_dtype", pa.null())
        if pa.types.is_date32(arrow) and kind == "date":
            days = pa.array(series).cast(pa.int32()).to_numpy(zero_copy_only=False)
            return days.clip(FIRST_DAY, LAST_DAY)
        if kind in TIMES:
            return text.from_datetime64(_wall_clock(series), kind)
        if kind == "duration" == self.storage.kind:
            return durations.seconds(pa.array(series))
        if isinstance(series.dtype, np.dtype):
            values = series.to_numpy()
        elif pa.types.is_integer(arrow) or pa.types.is_floating(arrow):
            values = pa.array(series).to_numpy(zero_copy_only=False)
        elif pa.types.is_boolean(arrow):
            return pa.array(series).cast(pa.int8()).to_numpy(zero_copy_only=False)
        else:
            values = series.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isin(values, (0, 1)), values, np.nan) if kind == "boolean" else values


@functools.lru_cache(maxsize=256)
def _spelled_labels(categories: tuple[Label, ...], *_types: type) -> tuple[pa.Array, dict]:
    """The spellings, and each number's index. The types keep 1 and True apart in the cache."""
    labels = pa.array(map(text.spell, categories), pa.large_string())
    meanings = reversed(list(enumerate(map(text.meaning, labels.to_pylist()))))
    return labels, {each: index for index, each in meanings if not isinstance(each, str)}


def match_labels(spellings: text.Texts, categories: Sequence[Label]) -> np.ndarray:
    """Each spelling's index among the categories, or NaN. An exact match beats another spelling."""
    texts = pa.array(spellings, pa.large_string())
    labels, numbers = _spelled_labels(tuple(categories), *map(type, categories))
    trim = pc.utf8_trim_whitespace
    found = pc.coalesce(pc.index_in(texts, labels), pc.index_in(trim(texts), trim(labels)))
    indices = found.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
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
