"""Reading `given=`: one condition for all rows, or a frame of partial rows."""

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.table import Column, Schema
from dpsynth_jax.table.conditions import Condition, ValueSet, column_index, read_condition
from dpsynth_jax.table.encoding import read_frame


def _in_domain(values: np.ndarray, column: Column) -> np.ndarray:
    lower, upper = column.limits
    is_whole = (values == np.rint(values)) | (column.type == "real")
    return (lower <= values) & (values <= upper) & is_whole


def read_shared(given: Condition, schema: Schema) -> tuple[np.ndarray, dict[int, ValueSet]]:
    """The single values, with NaN for the other columns, and the sets.

    A single real value is kept as given, even with more decimals than the column has.
    """
    point, sets = np.full(len(schema), np.nan), read_condition(given, schema)
    for index, column in enumerate(schema.values()):
        wanted = sets.get(index)
        if wanted and column.type == "real" and not wanted.missing and len(wanted.intervals) == 1:
            low, high = wanted.intervals[0]
            if low == high and _in_domain(np.array(low), column):
                point[index] = low
                del sets[index]
    return point, sets


def read_partial(given: pd.DataFrame, schema: Schema) -> np.ndarray:
    """The frame's encoded values, with NaN for the cells to fill in."""
    partial = np.full((len(schema), len(given)), np.nan)
    cells = read_frame(given) if len(given.columns) else {}
    for name, cell in cells.items():
        index = column_index(name, schema)
        schema.for_table({name: cell})
        partial[index] = cell.encode(schema[name])
        is_blank = cell.series.isna() | cell.series.isin([schema[name].missing or ""])
        wrong = np.flatnonzero(~_in_domain(partial[index], schema[name]) & ~is_blank.to_numpy())
        if len(wrong):
            raise InputError(
                f"Row {wrong[0]} has probability zero: {cell.series.tolist()[wrong[0]]!r} is "
                f"outside the domain of column {name!r}."
            )
    return partial
