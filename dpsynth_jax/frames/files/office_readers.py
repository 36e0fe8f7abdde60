"""Excel, Stata and SAS files through pandas, as text, since one cell can change their types."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.cells import tidy
from dpsynth_jax.frames.files.header import (
    SEARCHED_ROWS,
    Line,
    find_header,
    has_header,
    records,
    rows_above_records,
)
from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.frames.files.part import Part, batch_rows, decoding, text_schema
from dpsynth_jax.table.text import spell

CARD_BYTES = 80
TRANSPORT_ZERO = 16.0**-65  # pandas reads a SAS transport file's 0 as this, its least number.


def open_excel(path: Path, options: ReadOptions) -> Part:
    """A sheet is read whole; the format keeps it to about a million rows."""
    with _open_book(path) as book:
        names = [name for name in book.sheet_names if options.sheet in (None, name)]
        tops = {name: _top_lines(book, name, options) for name in names}
        if len(names) > 1:
            names = [name for name in names if has_header(tops[name], options.declared)]
        if len(names) != 1:
            sheets = ", ".join(map(repr, book.sheet_names))
            raise InputError(f"its sheets are {sheets}; choose one with --sheet")
    header = find_header(path, tops[names[0]], options)

    def read(pieces: range) -> Iterator[pa.Table]:
        with _open_book(path) as book:
            rows = _cells(book, names[0])
        step = batch_rows(len(header.fields))
        for start in range(rows_above_records(header, options), len(rows), step):
            columns = zip(*rows[start : start + step], strict=True)
            yield records(header, [pa.array(map(spell, c), pa.large_string()) for c in columns])

    return Part(str(path), text_schema(header.names), read, [path.stat().st_size])


def _open_book(path: Path) -> Any:
    try:
        return pd.ExcelFile(path, engine="calamine")
    except ImportError:
        raise InputError('Excel files need `pip install "dpsynth-jax[excel]"`') from None


def _cells(book: Any, sheet: str, n_rows: int | None = None) -> list[list[Any]]:
    """The engine's own cells. pandas' parser reads TRUE and 1 as whichever of them came first."""
    cells = book.book.get_sheet_by_name(sheet, load_merged_cells=False)
    return cells.to_python(skip_empty_area=False, nrows=n_rows)


def _top_lines(book: Any, sheet: str, options: ReadOptions) -> list[Line]:
    top = _cells(book, sheet, (options.header_row or 0) + SEARCHED_ROWS)
    rows = ([(spell(cell) or "").strip() for cell in row] for row in top)
    return [Line(row, number, number) for number, row in enumerate(rows, 1) if any(row)]


def open_stata(path: Path, options: ReadOptions) -> Part:
    """A value with a label is read as that label."""

    def open_reader() -> Any:
        # pandas' own labelling warns or fails according to which values the rows hold.
        return pd.read_stata(path, iterator=True, convert_categoricals=False)

    with open_reader() as reader:
        names, labels = list(reader.variable_labels()), reader.value_labels()
        labels_of = {n: labels.get(key, {}) for n, key in zip(names, reader._lbllist, strict=True)}
        n_rows = int(reader._nobs)
    return _in_chunks(path, open_reader, labels_of, n_rows, options)


def open_sas(path: Path, options: ReadOptions) -> Part:
    def open_reader() -> Any:
        return pd.read_sas(path, format="sas7bdat", iterator=True, encoding=options.encoding)

    with decoding(options.encoding), open_reader() as reader:
        labels_of: dict[str, dict] = {name: {} for name in reader.column_names}
        return _in_chunks(path, open_reader, labels_of, int(reader.row_count), options)


def open_sas_transport(path: Path, options: ReadOptions) -> Part:
    def open_reader() -> Any:
        reader: Any = pd.read_sas(path, format="xport", iterator=True, encoding=options.encoding)
        reader.nobs = _transport_rows(path, reader.record_start, reader.record_length)
        return reader

    if path.stat().st_size % CARD_BYTES:
        raise InputError("it is cut short, or not a SAS transport file")
    with decoding(options.encoding), open_reader() as reader:
        labels_of = {name: {TRANSPORT_ZERO: "0"} for name in reader.columns}
        return _in_chunks(path, open_reader, labels_of, reader.nobs, options)


def _transport_rows(path: Path, start: int, row_bytes: int) -> int:
    """Blanks fill the last card. pandas takes blank cells for such padding, and loses rows."""
    with path.open("rb") as file:
        file.seek(1 - CARD_BYTES, os.SEEK_END)
        last = file.read()
        filled = file.tell() - (len(last) - len(last.rstrip(b" "))) - start
    return max(math.ceil(filled / row_bytes), 0)


def _in_chunks(
    path: Path,
    open_reader: Callable[[], Any],
    labels_of: dict[str, dict[Any, str]],
    n_rows: int,
    options: ReadOptions,
) -> Part:
    def read(pieces: range) -> Iterator[pa.Table]:
        rows = batch_rows(len(labels_of))
        with decoding(options.encoding), open_reader() as reader:
            for start in range(0, n_rows, rows):
                frame = reader.read(min(rows, n_rows - start))
                yield pa.table({n: tidy(_spelled(frame[n], labels_of[n])) for n in labels_of})

    return Part(str(path), text_schema(labels_of), read, [n_rows], n_rows)


def _spelled(column: pd.Series, labels: dict[Any, str]) -> pa.Array:
    # As an array, a float32 keeps its own shortest digits.
    codes, values = pd.factorize(column.to_numpy() if column.dtype.kind == "f" else column)
    texts = [labels.get(value) or spell(value) for value in values]
    return pa.array(texts, pa.large_string()).take(pa.array(codes, mask=codes < 0))
