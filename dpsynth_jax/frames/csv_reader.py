"""Read a CSV file wholly as text. A row can make it unreadable, and decides nothing else."""

import csv
import dataclasses
import functools
import warnings
from collections.abc import Container
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.frames.csv_header import DELIMITERS, Header, read_header, require_names

BLOCK_BYTES = 2**24  # No row may be longer.
# With fewer columns, a person whose cells are all missing is nothing unusual.
WIDE_TABLE = 4
TITLE_HINT = "nothing may stand above the column names or below the last record"


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    """`empty_rows` is "keep" or "drop". `declared` holds the column names that a schema gives."""

    encoding: str = "utf-8"
    empty_rows: str | None = None
    declared: Container[str] = ()


def read_csv(path: Path, options: CsvOptions) -> pa.Table:
    """The named columns as stripped text, with null for an empty cell."""
    with _open(path, options) as file:
        header = read_header(line.removeprefix("\ufeff") for line in file)
        while file.read(BLOCK_BYTES):  # Decoding all of it reports a wrong encoding as that.
            pass
    require_names(header, options.declared)
    cells = _parse(path, header, options)
    if any(_may_hold(column, b"\n") or _may_hold(column, b"\r") for column in cells):
        _require_closed_quotes(path, header, options)
    if len(cells) == 1 and _are_all_split(cells[0]):
        raise InputError(f"line {header.line} has one cell and the rows have more; {TITLE_HINT}")
    named = _named_columns(path, header, [_tidy(column) for column in cells])
    return _settle_empty_rows(named, options.empty_rows)


def _open(path: Path, options: CsvOptions) -> TextIO:
    return path.open(encoding=options.encoding, newline="")


def _parse(
    path: Path, header: Header, options: CsvOptions, threads: bool = True
) -> list[pa.ChunkedArray]:
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip():
            return "skip"
        ragged.append(row)
        return "error"

    places = [str(place) for place in range(len(header.names))]
    reading = pyarrow.csv.ReadOptions(
        use_threads=threads,
        block_size=BLOCK_BYTES,
        skip_rows=header.line - 1,
        column_names=places,
        encoding=options.encoding,
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=header.delimiter,
        newlines_in_values=True,
        # With one column, an empty line is a missing cell.
        ignore_empty_lines=len(places) > 1,
        invalid_row_handler=on_ragged,
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string()))
    try:
        table = pyarrow.csv.read_csv(path, reading, parsing, as_text)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        if threads:  # Only a single thread knows the number of a row.
            return _parse(path, header, options, threads=False)
        row = ragged[0]
        raise InputError(
            f"row {row.number} has {row.actual_columns} cells, not {row.expected_columns}; "
            f"{TITLE_HINT}, and a {header.delimiter!r} in a cell needs quotes"
        ) from None
    return table[1:].columns


def _may_hold(column: pa.ChunkedArray, character: bytes) -> bool:
    """Searches the bytes behind the cells, which is far quicker than cell by cell."""
    return any(character in bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)


def _require_closed_quotes(path: Path, header: Header, options: CsvOptions) -> None:
    """Arrow lets a stray quote swallow the rows after it, which shows as a line break in a cell."""
    with _open(path, options) as file:
        rows = csv.reader(file, delimiter=header.delimiter, strict=True)
        line = 0
        try:
            for _ in rows:
                line = rows.line_num
        except csv.Error:
            raise InputError(
                f"a quote on line {line + 1} is not closed where it should be"
            ) from None


def _are_all_split(column: pa.ChunkedArray) -> bool:
    """Whether a lone column is really a table under a title, with a delimiter other than commas."""
    pattern = f"[{DELIMITERS.replace(',', '')}]"
    filled = column.filter(pc.not_equal(column, ""))
    return bool(pc.all(pc.match_substring_regex(filled, pattern)).as_py())


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if _may_hold(column, b'"'):
        # Arrow takes a quote that follows a space for part of the cell.
        column = pc.replace_substring_regex(column, r'^ +"([^"]*)"\s*$', r"\1")
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)


def _named_columns(path: Path, header: Header, columns: list[pa.ChunkedArray]) -> pa.Table:
    for place, (name, column) in enumerate(zip(header.names, columns, strict=True)):
        if not name and place == 0:
            message = f"The first column of {path} has no name, so it is left out as row labels."
            warnings.warn(message, ReleaseWarning, stacklevel=2)
        elif not name and column.null_count < len(column):
            raise InputError(f"column {place + 1} has no name on line {header.line}; {TITLE_HINT}")
    named = [place for place, name in enumerate(header.names) if name]
    return pa.table(columns, names=header.names).select(named)


def _settle_empty_rows(table: pa.Table, choice: str | None) -> pa.Table:
    """A row of empty cells is a spreadsheet's padding, or a person who must be counted."""
    empty = functools.reduce(pc.and_, map(pc.is_null, table.columns))
    if choice == "keep" or not pc.any(empty).as_py():
        return table
    if choice == "drop":
        return table.filter(pc.invert(empty))
    if table.num_columns >= WIDE_TABLE or (table.num_columns > 1 and empty[-1].as_py()):
        raise InputError(
            f"record {pc.index(empty, True).as_py() + 1} has only empty cells; "
            "say --empty-rows drop if such rows are padding, or keep if they are people"
        )
    return table
