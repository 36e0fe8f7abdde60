"""pandas columns to encoded numbers. No cell can raise an error or affect another's reading."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import text
from dpsynth_jax.table.column import Column, Label
from dpsynth_jax.table.rows import padded_buffer
from dpsynth_jax.table.storage import Storage

MAX_COLUMNS = 1_000


def in_threads(function: Callable[..., Any], *arguments: Iterable) -> list:
    """`map` on every core; NumPy, Arrow and XLA all let go of the interpreter."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        return list(pool.map(function, *arguments))


class Cells:
    """One column of a confidential table, with its distinct cells spelled out at most once."""

    def __init__(self, series: pd.Series) -> None:
        arrow = getattr(series.dtype, "pyarrow_dtype", pa.null())
        self.series = pa.array(series).to_pandas() if pa.types.is_dictionary(arrow) else series
        self.storage = Storage.of(self.series.dtype)
        if not (self.storage.is_text or self.storage.kind or self.storage.categorical):
            raise InputError(
                f"Column {series.name!r} has the unsupported type {series.dtype}; "
                "convert it to numbers, text, booleans or datetimes."
            )

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into the spellings, of which the last is the missing cell."""
        series, storage = self.series, self.storage
        if storage.is_text and not storage.categorical:
            # Hashing the objects themselves would merge 1 with True, and fail on a list.
            cells = list(map(text.spell, series.to_numpy())) if storage.is_object else series
            encoded = pa.chunked_array(pa.array(cells, pa.large_string())).combine_chunks()
            encoded = encoded.dictionary_encode()
            codes, spellings = encoded.indices.fill_null(-1).to_numpy(), encoded.dictionary
        else:
            codes, values = (
                (series.cat.codes.to_numpy(), series.cat.categories)
                if storage.categorical
                else pd.factorize(series)
            )
            # A float32 is spelled by its own shortest digits, not by those of a float64.
            is_float = storage.numpy_dtype.kind == "f"
            natives = values.to_numpy(storage.numpy_dtype) if is_float else values
            spellings = pa.array(map(text.spell, natives), pa.large_string())
        spellings = pa.concat_arrays([spellings, pa.nulls(1, pa.large_string())])
        return np.where(codes < 0, np.int32(len(spellings) - 1), codes), spellings

    @functools.cached_property
    def counts(self) -> np.ndarray:
        codes, spellings = self.distinct
        return np.bincount(codes, minlength=len(spellings))

    def encode(self, column: Column) -> np.ndarray:
        assert column.type is not None
        if column.type != "categorical" and self.storage.kind and not self.storage.categorical:
            return self._typed(column.type)
        codes, spellings = self.distinct
        if column.type == "categorical":
            values = match_labels(spellings.to_pylist(), column.categories or ())
        else:
            values = text.parse(spellings, column.type, column.format)
        if column.missing is not None:
            values[spellings.to_numpy(zero_copy_only=False) == column.missing] = np.nan
        return values[codes]

    def _typed(self, kind: str) -> np.ndarray:
        series = self.series
        if kind in ("date", "datetime"):
            if isinstance(series.dtype, pd.ArrowDtype):
                series = pa.array(series).to_pandas(date_as_object=False)
            return text.from_datetime64(series.dt.tz_localize(None).to_numpy(), kind)
        if isinstance(series.dtype, np.dtype):
            values = series.to_numpy()
        else:
            values = series.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isin(values, (0, 1)), values, np.nan) if kind == "boolean" else values


def match_labels(spellings: Sequence[str | None], categories: Sequence[Label]) -> np.ndarray:
    """Each spelling's index among the categories, or NaN. An exact match beats another spelling."""
    exact = {text.spell(label): index for index, label in enumerate(categories)}
    alike = {text.meaning(str(label)): index for label, index in reversed(exact.items())}

    def match(spelling: str | None) -> float:
        if spelling is None:
            return np.nan
        return exact[spelling] if spelling in exact else alike.get(text.meaning(spelling), np.nan)

    return np.fromiter(map(match, spellings), float, len(spellings))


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
        row[:n_rows] = cells[name].encode(columns[name])

    in_threads(fill, buffer, columns)
    return buffer, n_rows
