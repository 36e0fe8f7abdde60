"""Excel, Stata and SAS files through pandas, as text, since one cell can change their types."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.header import (
    SEARCHED_ROWS,
    Line,
    find_header,
    records,
    rows_above_records,
    tidy,
)
from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.frames.files.part import Part, batch_rows, decoding, text_schema
from dpsynth_jax.table.text import spell

XPORT_ZERO = 16.0**-65  # pandas reads a transport file's 0 as this, its least number.


def open_excel(path: Path, options: ReadOptions) -> Part:
    """A sheet is read whole; the format keeps it to about a million rows."""

    def cells(**arguments: Any) -> pd.DataFrame:
        try:
            book = pd.ExcelFile(path, engine="calamine")
        except ImportError:
            raise InputError('Excel files need `pip install "dpsynth-jax[excel]"`') from None
        with book:
            sheet = _chosen_sheet(book.sheet_names, options.sheet)
            return pd.read_excel(book, sheet, header=None, na_filter=False, **arguments)

    top = cells(nrows=(options.header_row or 0) + SEARCHED_ROWS, dtype=object)
    rows = ([(spell(cell) or "").strip() for cell in row] for row in top.to_numpy())
    lines = [Line(row, number, number) for number, row in enumerate(rows, 1) if any(row)]
    header = find_header(path, lines, options)

    def read(pieces: range) -> Iterator[pa.Table]:
        # Without a converter, pandas spells TRUE and 1 like whichever of them came first.
        sheet = cells(converters=dict.fromkeys(range(top.shape[1]), spell))
        below = sheet.iloc[rows_above_records(header, options) :]
        yield records(header, [_spelled(column) for _, column in below.items()])

    return Part(str(path), text_schema(header.names), read, [path.stat().st_size])


def _chosen_sheet(sheets: list[Any], wanted: str | None) -> str:
    if wanted in sheets or (wanted is None and len(sheets) == 1):
        return wanted or sheets[0]
    raise InputError(f"its sheets are {', '.join(map(repr, sheets))}; choose one with --sheet")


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
    is_xport = path.suffix.lower() == ".xpt"

    def open_reader() -> Any:
        kind = "xport" if is_xport else "sas7bdat"
        return pd.read_sas(path, format=kind, iterator=True, encoding=options.encoding)

    if is_xport and path.stat().st_size % 80:  # pandas would only warn.
        raise InputError("it is cut short, or not a SAS transport file")
    with decoding(options.encoding), open_reader() as reader:
        names = reader.columns if is_xport else reader.column_names
        n_rows = reader.nobs if is_xport else reader.row_count
    labels_of = dict.fromkeys(names, {XPORT_ZERO: "0"} if is_xport else {})
    return _in_chunks(path, open_reader, labels_of, int(n_rows), options)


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


def _spelled(column: pd.Series, labels: dict[Any, str] | None = None) -> pa.Array:
    # As an array, a float32 keeps its own shortest digits.
    codes, values = pd.factorize(column.to_numpy() if column.dtype.kind == "f" else column)
    texts = [(labels or {}).get(value) or spell(value) for value in values]
    return pa.array(texts, pa.large_string()).take(pa.array(codes, mask=codes < 0))
