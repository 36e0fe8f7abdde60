"""Conditions on columns, as users write them: a value, a list of values, or a slice."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.table import text
from dpsynth_jax.table.column import Column
from dpsynth_jax.table.encoding import match_labels

# By column: a value, None for missing, slice(low, high) with both its ends, or a list of these.
Condition = Mapping[Any, Any]


@pytree
class ValueSet:
    """Closed intervals of encoded values, and whether a missing cell belongs."""

    intervals: tuple[tuple[float, float], ...] = static()
    missing: bool = static()


def column_index(label: Any, columns: Mapping[str, Column]) -> int:
    if str(label) not in columns:
        raise InputError(f"There is no column {label!r}.")
    return list(columns).index(str(label))


def _encode(name: str, value: Any, column: Column) -> float:
    # Times are held as the column's wall clock shows them.
    value = value.replace(tzinfo=None) if getattr(value, "tzinfo", None) else value
    spellings = [text.spell(value)]
    if column.type == "categorical":
        encoded = match_labels(spellings, column.categories or ())[0]
    else:
        encoded = text.parse(spellings, str(column.type), None)[0]
    if np.isnan(encoded):
        kind = "among the categories" if column.type == "categorical" else f"a {column.type} value"
        raise InputError(f"{value!r} is not {kind} of column {name!r}.")
    return float(encoded)


def value_set(name: str, wanted: Any, column: Column, lenient: bool = False) -> ValueSet:
    """`lenient` skips labels that the column lacks, as it may if they were too rare to learn."""
    intervals, missing = [], False
    for item in (
        wanted if pd.api.types.is_list_like(wanted) and not isinstance(wanted, range) else [wanted]
    ):
        if isinstance(item, slice | range):
            if item.step not in (None, 1) or (column.type == "categorical" and not column.ordered):
                raise InputError(f"A range on column {name!r} needs ordered values and no step.")
            stop = item.stop - 1 if isinstance(item, range) else item.stop
            low = -np.inf if item.start is None else _encode(name, item.start, column)
            intervals.append((low, np.inf if stop is None else _encode(name, stop, column)))
        elif text.spell(item) in (None, column.missing):
            missing = True
        elif not lenient or match_labels([text.spell(item)], column.categories or ())[0] >= 0:
            intervals.append((_encode(name, item, column),) * 2)
    return ValueSet(tuple(intervals), missing)


def read_condition(condition: Any, columns: Mapping[str, Column]) -> dict[int, ValueSet]:
    """Each named column's position, with the values that it must take."""
    if not isinstance(condition, Mapping):
        raise InputError(f"A condition maps columns to values, unlike {condition!r}.")
    return {
        column_index(label, columns): value_set(str(label), wanted, columns[str(label)])
        for label, wanted in condition.items()
    }
