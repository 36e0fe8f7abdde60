"""Public rules that no synthetic row breaks: as users state them, and in encoded values."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree, static
from dpsynth_jax.table.column import Column
from dpsynth_jax.table.conditions import Condition, ValueSet, column_index, value_set

MAX_COMBINATIONS = 10_000
COMPARABLE = {"integer": "number", "real": "number"} | {
    kind: kind for kind in ("date", "datetime", "duration")
}


@dataclasses.dataclass(frozen=True)
class Forbid:
    """No row meets all of `condition`, such as `{"age": slice(None, 15), "married": True}`."""

    condition: Condition


@dataclasses.dataclass(frozen=True)
class Allow:
    """In these columns, every row has one of the `combinations`, each with an entry a column."""

    columns: Sequence[Any]
    combinations: Sequence[Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class NotAbove:
    """`column` is at most `other`, unless one of them is missing."""

    column: Any
    other: Any


@pytree
class Boxes:
    """Each box has a set for each column. A row must be in one if `allowed`, and else in none."""

    columns: tuple[int, ...] = static()
    boxes: tuple[tuple[ValueSet, ...], ...] = static()
    allowed: bool = static()


@pytree
class Order:
    """The first column is at most the second."""

    columns: tuple[int, int] = static()


Rule = Boxes | Order


def named_columns(rule: Any) -> list[Any]:
    if isinstance(rule, NotAbove):
        return [rule.column, rule.other]
    if isinstance(rule, Forbid) and isinstance(rule.condition, Mapping) and rule.condition:
        return list(rule.condition)
    if isinstance(rule, Allow) and isinstance(rule.columns, list | tuple) and rule.columns:
        return list(rule.columns)
    raise InputError(
        "A rule is Forbid({column: values, ...}), Allow([columns], [combinations]) or "
        f"NotAbove(column, other), unlike {rule!r}."
    )


def _combinations(rule: Forbid | Allow) -> list[Sequence[Any]]:
    if isinstance(rule, Forbid):
        return [list(rule.condition.values())]
    rows = list(
        np.asarray(rule.combinations, object)
        if hasattr(rule.combinations, "shape")
        else rule.combinations
    )
    if len(rows) > MAX_COMBINATIONS:
        raise InputError(f"Allow takes at most {MAX_COMBINATIONS:,} combinations.")
    for row in rows:
        if not isinstance(row, tuple | list | np.ndarray) or len(row) != len(rule.columns):
            raise InputError(f"The combination {row!r} needs an entry for each of {rule.columns}.")
    return rows


def encode_rules(
    rules: Iterable[Any], columns: Mapping[str, Column], declared: Mapping[str, Column]
) -> tuple[Rule, ...]:
    """Check the rules, and encode those whose columns are complete."""
    encoded: list[Rule] = []
    for rule in rules:
        names = [str(label) for label in named_columns(rule)]
        places = tuple(column_index(name, columns) for name in names)
        if len(set(places)) < len(places):
            raise InputError(f"A rule names one column twice: {names}.")
        rows = [] if isinstance(rule, NotAbove) else _combinations(rule)
        if any(columns[name].lacks for name in names):
            continue
        if not isinstance(rule, NotAbove):
            # A learned column may lack a label that was too rare, or come back with none at all.
            lenient = [columns[n].type == "categorical" and bool(declared[n].lacks) for n in names]
            boxes = tuple(
                tuple(map(value_set, names, row, (columns[name] for name in names), lenient))
                for row in rows
            )
            encoded.append(Boxes(places, boxes, isinstance(rule, Allow)))
        elif all(columns[name].categories != () for name in names):
            kinds = {COMPARABLE.get(str(columns[name].type)) for name in names}
            if len(kinds) > 1 or None in kinds:
                raise InputError(f"NotAbove needs two numbers, or two like times, unlike {names}.")
            encoded.append(Order((places[0], places[1])))
    return tuple(encoded)


def sets_on(column: int, rules: Iterable[Rule]) -> set[ValueSet]:
    return {
        box[rule.columns.index(column)]
        for rule in rules
        if isinstance(rule, Boxes) and column in rule.columns
        for box in rule.boxes
    }
