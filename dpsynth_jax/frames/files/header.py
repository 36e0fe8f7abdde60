"""The header of a text file or a sheet: its only public part, which says how to read the rest.

The search may look at rows, but no well-formed row can end it: none is wider than its header.
"""

import dataclasses
import functools
import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.frames.files.cells import tidy
from dpsynth_jax.frames.files.names import check_width, folded
from dpsynth_jax.frames.files.options import ReadOptions

SEARCHED_ROWS = 100
NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d.,/:-]*")
YEAR = re.compile(r"(19|20)\d\d([-/]\d\d)?")


@dataclasses.dataclass(frozen=True)
class Line:
    """A row that is not empty, from line `number` to line `last`, which count from 1.

    In a text file, `rival` is another delimiter that splits it as well, and `is_prose` says that
    a space follows its commas.
    """

    fields: list[str]
    number: int
    last: int
    delimiter: str = ""
    rival: str = ""
    is_prose: bool = False

    @property
    def names(self) -> list[str]:
        return [field for field in self.fields if field]


def find_header(path: Path, lines: Sequence[Line], options: ReadOptions) -> Line:
    if options.header_row is not None:
        header = next((line for line in lines if line.number == options.header_row), None)
        if header is None:
            raise InputError(f"row {options.header_row}, which --header-row names, is empty")
    elif not lines:
        raise InputError("it is empty")
    else:
        header = _declared_line(lines, options.declared) or _first_wide_line(path, lines)
        _require_names(header, options.declared)
    check_width(len(header.names))
    if header.rival:
        raise InputError(
            f"its header splits as well at {header.delimiter!r} as at {header.rival!r}; "
            "put the column names in double quotes"
        )
    if (options.first_row or header.last + 1) <= header.last:
        raise InputError(f"--first-row must lie below the header, which is row {header.last}")
    if not header.fields[0]:
        message = f"The first column of {path} has no name, so it is left out as row labels."
        warnings.warn(message, ReleaseWarning, stacklevel=2)
    return header


def has_header(lines: Sequence[Line], declared: Collection[str]) -> bool:
    """Whether a sheet holds the table, and not just notes."""
    if declared:
        return _declared_line(lines, declared) is not None
    return any(len(line.names) > 1 for line in lines)


def rows_above_records(header: Line, options: ReadOptions) -> int:
    return header.last if options.first_row is None else options.first_row - 1


def _declared_line(lines: Sequence[Line], declared: Collection[str]) -> Line | None:
    """The first line with the schema's names that is wider than all above it."""
    wanted, widest = set(map(folded, declared)), 0
    for line in lines if wanted else ():
        matches = len(wanted.intersection(map(folded, line.names)))
        is_lone_column = line is lines[0] and len(line.fields) == matches == 1
        if is_lone_column or (matches >= min(2, len(wanted)) and len(line.names) > widest):
            return line
        widest = max(widest, len(line.names) + (not line.fields[0]))
    return None


def _first_wide_line(path: Path, lines: Sequence[Line]) -> Line:
    """The first line with several fields, unless it could be a record of a single column."""
    first = lines[0]
    if len(first.names) > 1 or first.fields == ["", *first.names]:
        return first
    wide = next((line for line in lines if len(line.names) > 1), None)
    # A cell needs quotes only around its own file's delimiter, and may hold the others freely.
    if wide is None or wide.delimiter != first.delimiter:
        if first.delimiter:
            message = (
                f"{path} is read as the single column {first.names[0]!r}. "
                "If that is a title, give --header-row or a schema."
            )
            warnings.warn(message, ReleaseWarning, stacklevel=2)
        return first
    if wide.is_prose and len(first.fields) == 1:
        raise InputError(
            f"row {first.number} may be a title or the name of a single column; "
            f"say --header-row {wide.number} or --header-row {first.number}"
        )
    return wide


def _require_names(header: Line, declared: Collection[str]) -> None:
    """Column names are published, so a file without a header would give away its first row."""
    if header.names == [str(position) for position in range(len(header.names))]:
        return
    for name in header.names:
        if NUMBER_OR_DATE.fullmatch(name) and not YEAR.fullmatch(name) and name not in declared:
            raise InputError(
                f"row {header.number} looks like a record, not column names; "
                "add a header, or say with --header-row which row holds the names"
            )


def records(header: Line, columns: Sequence[pa.Array]) -> pa.Table:
    """The named columns of some rows under the header. A wholly empty row is no record."""
    named = []
    for place, cells in enumerate(map(tidy, columns)):
        if place < len(header.fields) and header.fields[place]:
            named.append(cells)
        elif place and cells.null_count < len(cells):
            raise InputError(
                f"column {place + 1} has cells but no name in row {header.number}; "
                "name it, or say with --header-row which row holds the names"
            )
    table = pa.table(named, names=header.names)
    if not all(cells.null_count for cells in named):
        return table
    return table.filter(functools.reduce(pc.or_, map(pc.is_valid, named)))
