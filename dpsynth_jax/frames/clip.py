"""Clamp a table's numbers to public bounds."""

import decimal
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError


def clip_data(data: Any, bounds: Any) -> Any:
    """A copy of a DataFrame, Series or array with every number clamped to its column's bounds.

    `bounds` is `{"lower": ..., "upper": ...}` or two rows, each recycled across the columns, or
    matched by name if it has names. Missing cells and other kinds of column stay as they are. A
    column keeps its dtype, unless that cannot hold the bounds: then it becomes float64.
    """
    if isinstance(data, pd.Series):
        return clip_data(data.to_frame(), bounds).iloc[:, 0].rename(data.name)
    if not isinstance(data, pd.DataFrame):
        array = np.asarray(data)
        if array.ndim > 2 or array.dtype.kind not in "iuf":
            raise InputError("data must be a DataFrame, or numbers in at most two dimensions.")
        columns = pd.DataFrame(array if array.ndim == 2 else array.reshape(-1, 1))
        return np.array(clip_data(columns, bounds)).reshape(array.shape)

    clipped = data.copy()
    lowers, uppers = (_per_column(row, data.columns) for row in _two_rows(bounds))
    for position, (name, lower, upper) in enumerate(zip(data, lowers, uppers, strict=True)):
        if lower > upper:
            raise InputError(
                f"The lower bound of column {name!r}, {lower}, is above its upper, {upper}."
            )
        clipped.isetitem(position, _clip(data.iloc[:, position], lower, upper).array)
    return clipped


def _two_rows(bounds: Any) -> list[Any]:
    if isinstance(bounds, Mapping):
        rows = [bounds["lower"], bounds["upper"]] if set(bounds) == {"lower", "upper"} else []
    elif isinstance(bounds, pd.DataFrame):
        rows = [row for _, row in bounds.iterrows()]
    else:
        rows = list(bounds) if np.iterable(bounds) else []
    if len(rows) != 2:
        raise InputError('bounds must be {"lower": ..., "upper": ...} or two rows.')
    return rows


def _per_column(row: Any, columns: pd.Index) -> list[float]:
    if isinstance(row, pd.Series) and not isinstance(row.index, pd.RangeIndex):
        row = row.to_dict()
    if isinstance(row, Mapping):
        if unknown := [name for name in row if name not in columns]:
            raise InputError(f"bounds name the column {unknown[0]!r}, which the data lacks.")
        if absent := [name for name in columns if name not in row]:
            raise InputError(f"bounds give nothing for the column {absent[0]!r}.")
        row = [row[name] for name in columns]
    values = np.asarray(row, object).ravel().tolist()
    if not all(isinstance(value, numbers.Real) and value == value for value in values):
        raise InputError("Every bound must be a number; use infinity for an open side.")
    if not 0 < len(values) <= max(len(columns), 1):
        raise InputError(f"bounds give {len(values)} values for {len(columns)} columns.")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    return [values[position % len(values)] for position in range(len(columns))]


def _clip(column: pd.Series, lower: float, upper: float) -> pd.Series:
    if column.dtype == object:
        cells = [
            min(max(cell, lower), upper) if _is_number(cell) and cell == cell else cell
            for cell in column
        ]
        return pd.Series(cells, dtype=object)
    if column.dtype.kind not in "iuf":
        return column
    storage: Any = getattr(column.dtype, "numpy_dtype", column.dtype)
    if not (held := _held_exactly(storage, lower, upper)):
        is_numpy = isinstance(column.dtype, np.dtype)
        column = column.astype(np.float64) if is_numpy else column.astype(pd.Float64Dtype())
    return column.clip(*held or (float(lower), float(upper)))


def _is_number(cell: object) -> bool:
    return isinstance(cell, numbers.Real | decimal.Decimal) and not isinstance(cell, bool)


def _held_exactly(dtype: np.dtype, lower: float, upper: float) -> tuple[Any, Any] | None:
    """The bounds as values of `dtype`, if it has them. Only the bounds decide, never the rows."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            cast = dtype.type(lower), dtype.type(upper)
        return cast if (float(cast[0]), float(cast[1])) == (lower, upper) else None
    limits = np.iinfo(dtype)
    lower, upper = max(lower, limits.min), min(upper, limits.max)
    if lower <= upper and lower == math.floor(lower) and upper == math.floor(upper):
        return dtype.type(lower), dtype.type(upper)
    return None
