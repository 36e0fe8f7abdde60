"""A synthetic table, its original and a holdout on one footing, whichever tool made them.

Nothing here is private: it serves the utility and risk reports, which are confidential.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.shared_column import ROLES, SharedColumn, share_column
from dpsynth_jax.precision import require_x64
from dpsynth_jax.table import Column, Schema, Table
from dpsynth_jax.table.domain import build_domain
from dpsynth_jax.table.rows import padded_buffer, to_device
from dpsynth_jax.threads import in_threads

# Below this, threads mostly wait for the interpreter.
THREADED_ROWS = 2**16


@dataclasses.dataclass(frozen=True)
class Pairing:
    """The shared columns in the original's order, and the names of the rest."""

    columns: dict[str, SharedColumn]
    only_synth: tuple[str, ...]
    only_orig: tuple[str, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The row counts of the synthetic table, the original and the holdout, if there is one."""
        return tuple(map(len, next(iter(self.columns.values())).sides))

    def names(self, wanted: Any) -> list[str]:
        """One name or several, checked, without repeats."""
        return _checked(wanted, self.columns, self.only_synth, self.only_orig)

    def select(self, wanted: Any) -> "Pairing":
        return dataclasses.replace(self, columns={n: self.columns[n] for n in self.names(wanted)})

    def tables(self) -> tuple[Table, ...]:
        """The tables for the array layer, in the order of `sizes`. Their domain covers them all."""
        require_x64()
        columns = self.columns.values()
        described = {column.name: column.description for column in columns}
        domain = build_domain(described, [True] * len(columns), [0.0] * len(columns))
        tables = []
        for side, n_rows in enumerate(self.sizes):
            buffer = padded_buffer(len(columns), n_rows)
            for row, column in zip(buffer, columns, strict=True):
                row[:n_rows] = column.floats(side)
            tables.append(Table(*to_device(buffer, n_rows), domain))
        return tuple(tables)


def pair(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    holdout: pd.DataFrame | None = None,
    *,
    schema: Any = None,
    columns: Any = None,
) -> Pairing:
    """Encode the shared columns, or only those named in `columns`.

    The original decides each column's type, unless `schema` does. A schema also gives formats,
    words for missing and the order of labels, but it hides nothing: values beyond its bounds or
    categories are kept.
    """
    frames = [synth, orig] if holdout is None else [synth, orig, holdout]
    sides = [_series(frame, role) for frame, role in zip(frames, ROLES, strict=False)]
    shared = [name for name in sides[1] if name in sides[0]]
    only_synth = tuple(name for name in sides[0] if name not in sides[1])
    only_orig = tuple(name for name in sides[1] if name not in sides[0])
    if not shared:
        raise InputError(
            f"The tables share no column: the synthetic one begins with {only_synth[0]!r}, "
            f"and the original with {only_orig[0]!r}."
        )
    if columns is not None:
        shared = _checked(columns, shared, only_synth, only_orig)
    if absent := [name for name in shared if name not in sides[-1]]:
        raise InputError(f"The holdout table lacks the column {absent[0]!r}.")
    declared = Schema.coerce(schema)

    def share(name: str) -> SharedColumn:
        return share_column(name, [side[name] for side in sides], declared.get(name, Column()))

    encoded = (in_threads if sum(map(len, frames)) > THREADED_ROWS else map)(share, shared)
    return Pairing(dict(zip(shared, encoded, strict=True)), only_synth, only_orig)


def _series(frame: Any, role: str) -> Mapping[str, pd.Series]:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The {role} table must be a DataFrame, not {type(frame).__name__}.")
    if frame.empty:
        raise InputError(f"The {role} table is empty: it needs rows and columns.")
    series = {str(name): column for name, column in frame.items()}
    if len(series) < frame.shape[1]:
        raise InputError(f"The {role} table repeats a column name.")
    return series


def _checked(
    wanted: Any, shared: Iterable[str], only_synth: Iterable[str], only_orig: Iterable[str]
) -> list[str]:
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    names = list(dict.fromkeys(map(str, wanted if several else [wanted])))
    if not names:
        raise InputError("The list of columns is empty.")
    for name in names:
        if name in only_synth or name in only_orig:
            raise InputError(f"Column {name!r} is only in the {ROLES[name in only_orig]} table.")
        if name not in shared:
            raise InputError(f"Unknown column {name!r}: neither table has it.")
    return names
