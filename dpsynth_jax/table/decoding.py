"""Encoded numbers back to pandas columns, in a given storage type or the natural one."""

import decimal
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.table import durations, text
from dpsynth_jax.table.column import TIMES, Column, Label
from dpsynth_jax.table.storage import Storage

Decoder = Callable[[np.ndarray, Column, Storage], pd.Series]
NATURAL = {
    "real": "float64",
    "date": "datetime64[s]",
    "datetime": "datetime64[us]",
    "duration": "timedelta64[us]",
}


def _natural_dtype(column: Column) -> Any:
    if (column.type, column.format) == ("datetime", "utc"):
        return pd.DatetimeTZDtype("us", "UTC")
    if column.type != "integer":
        return np.dtype(NATURAL.get(str(column.type), "bool"))
    lower, upper = column.lower or 0, column.upper or 0
    if lower >= -(2**63) and upper < 2**63:
        return np.dtype(np.int64)
    return np.dtype(np.uint64 if lower >= 0 and upper < 2**64 else np.float64)


def natural_storage(column: Column) -> Storage:
    if column.type == "categorical":
        return Storage(np.dtype(object), categorical=True, ordered=bool(column.ordered))
    dtype = _natural_dtype(column)
    return Storage(dtype if column.nullable is False else _with_missing(dtype))


def stored_label(label: Label, storage: Storage) -> Any:
    """A label as the storage type holds it, or None where it cannot."""
    spelling = str(text.spell(label))
    if storage.is_object:
        return label
    if storage.is_text:
        return spelling
    if storage.kind in (*TIMES, "duration"):
        try:
            return pd.Series([spelling]).astype(storage.dtype).iloc[0]
        except (ValueError, TypeError, NotImplementedError):
            return None
    number = text.meaning(spelling)
    if not isinstance(number, decimal.Decimal):
        return None
    if storage.kind == "real":
        return number if storage.decimal_type else float(number)
    if storage.kind == "boolean":
        return bool(number) if number in (0, 1) else None
    info = np.iinfo(storage.numpy_dtype)
    return int(number) if info.min <= number <= info.max and number == int(number) else None


def decode(values: np.ndarray, column: Column, storage: Storage) -> pd.Series:
    """Values that lie within the column's domain, as a Series."""
    if column.type == "categorical":
        series = _labels(values, column.categories or (), storage)
    elif storage.as_text or (storage.is_text and not storage.is_object):
        cells = text.write(values, str(column.type), column.format).cast(pa.large_string())
        objects = cells.to_numpy(zero_copy_only=False) if storage.is_object else None
        series = pd.Series(
            pd.arrays.ArrowStringArray(cells) if objects is None else objects, dtype=storage.dtype
        )
    else:
        series = _typed(values, column, storage)
    if storage.categorical:
        categorical = series.infer_objects().astype("category")
        return categorical.cat.as_ordered() if storage.ordered else categorical
    return series.fillna(column.missing) if column.missing and storage.is_text else series


def decode_typed(values: np.ndarray, column: Column, storage: Storage) -> pd.Series:
    """`decode`, with a text column as the numbers, dates or categories that it holds."""
    return decode(values, column, natural_storage(column) if storage.is_text else storage)


def _with_missing(dtype: Any) -> Any:
    """The masked twin of a NumPy integer or boolean type."""
    return pd.array(np.zeros(0, dtype)).dtype if dtype.kind in "iub" else dtype


@functools.lru_cache(maxsize=1_024, typed=True)
def _stored_labels(storage: Storage, *categories: Label) -> pd.Index:
    """Every block of a long output needs them again."""
    return pd.Index([stored_label(label, storage) for label in categories], dtype=storage.dtype)


def _labels(values: np.ndarray, categories: Sequence[Label], storage: Storage) -> pd.Series:
    codes = np.where(values < len(categories), values, -1).astype(np.int32)
    if storage.categorical:
        inferred: pd.Index = pd.Index(list(categories))
        return pd.Series(pd.Categorical.from_codes(codes, inferred, ordered=storage.ordered))
    labels = _stored_labels(storage, *categories)
    if not (storage.holds_missing or categories):
        labels = labels.astype(_with_missing(storage.dtype))
    cells = labels.array.take(codes, allow_fill=True)
    return pd.Series(cells, dtype=labels.dtype, copy=False)


def _typed(values: np.ndarray, column: Column, storage: Storage) -> pd.Series:
    if storage.is_object:
        natural = _typed(values, column, natural_storage(column.replace(nullable=True)))
        if column.type == "integer" and natural.dtype.kind == "f":
            return pd.Series([int(v) if v == v else None for v in values.tolist()], dtype=object)
        cells = natural.dt.date if column.type == "date" else natural
        return cells.astype(object).where(natural.notna(), None)
    if column.type in TIMES:
        times = pd.Series(text.as_datetime64(values, column.type).astype("datetime64[us]"))
        if zone := getattr(getattr(storage.dtype, "pyarrow_dtype", storage.dtype), "tz", None):
            standard_time = np.zeros(len(times), bool)
            times = times.dt.tz_localize(zone, ambiguous=standard_time, nonexistent="shift_forward")
        return times.astype(storage.dtype)
    if column.type == "duration":
        return pd.Series(durations.as_timedelta64(values, storage.tick)).astype(storage.dtype)
    if isinstance(storage.dtype, pd.ArrowDtype):
        arrow = pa.array(values, from_pandas=True).cast(storage.dtype.pyarrow_dtype, safe=False)
        return pd.Series(arrow, dtype=storage.dtype)
    plain = isinstance(storage.dtype, np.dtype)
    dtype = _with_missing(storage.dtype) if plain and column.nullable else storage.dtype
    return pd.Series(values, copy=False).astype(dtype)
