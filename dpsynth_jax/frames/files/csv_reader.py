"""Read a CSV file wholly as text. A row can make it unreadable, and decides nothing else."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.csv_blocks import blocks, whole_lines
from dpsynth_jax.frames.files.header import (
    SEARCHED_ROWS,
    Line,
    find_header,
    records,
    rows_above_records,
)
from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.frames.files.part import Part, decoding, text_schema
from dpsynth_jax.frames.paths import usual_delimiter

DELIMITERS = ",;\t|"
EXCEL_HINT = re.compile(r'"?sep=([,;\t|:^~])"?[\s,;]*')
UNIT_SEPARATOR, END_OF_FILE = "\x1f", "\x1a"


def open_csv(path: Path, options: ReadOptions) -> Part:
    with decoding(options.encoding), path.open(encoding=options.encoding) as file:
        texts = itertools.islice(whole_lines(file), (options.header_row or 0) + SEARCHED_ROWS)
        top = [text.removeprefix("\ufeff") for text in texts]
        if top and "\0" in top[0]:  # UTF-16 without its mark is also valid UTF-8.
            raise UnicodeError
    header = find_header(path, list(_lines(top, usual_delimiter(path))), options)
    if len(header.fields) == 1 and (options.header_row or len(options.declared) == 1):
        # The user has said that this is the only column, so a comma is part of its cell.
        header = dataclasses.replace(header, delimiter=UNIT_SEPARATOR)

    def read(pieces: range) -> Iterator[pa.Table]:
        skipped = rows_above_records(header, options)
        with decoding(options.encoding), path.open(encoding=options.encoding) as file:
            for number, block in blocks(file, skipped, header.delimiter):
                yield records(header, _parse(block, number, header))

    return Part(str(path), text_schema(header.names), read, [path.stat().st_size])


def _lines(texts: Sequence[str], usual: str) -> Iterator[Line]:
    """Each row that is not empty, split at the delimiter that gives it the most fields."""
    delimiters, start = usual + DELIMITERS.replace(usual, ""), 0
    while start < len(texts):
        if start == 0 and (hint := EXCEL_HINT.fullmatch(texts[0])):
            delimiters, start = hint[1], 1
            continue
        splits = [line for d in delimiters if (line := _split(texts, start, d))]
        if not splits:
            return
        best, *others = sorted(splits, key=lambda line: -len(line.fields))
        if others and len(others[0].fields) == len(best.fields) > 1:
            best = dataclasses.replace(best, rival=others[0].delimiter)
        if best.names:
            yield best
        start = best.last


def _split(texts: Sequence[str], start: int, delimiter: str) -> Line | None:
    rows = csv.reader(texts[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        fields = [field.strip() for field in next(rows)]
    except csv.Error:  # A field too long to be a name.
        return None
    is_prose = delimiter == "," and ", " in texts[start]
    return Line(fields, start + 1, start + rows.line_num, delimiter, is_prose=is_prose)


def _parse(block: str, number: int, header: Line) -> list[pa.Array]:
    """The columns of whole rows, of which the first is on line `number`."""
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if re.fullmatch(rf'[\s"{re.escape(header.delimiter)}{END_OF_FILE}]*', row.text):
            return "skip"
        ragged.append(row)
        return "error"

    # Without the line break, Arrow would drop a byte-order mark from this one row.
    block = f"\n{block}"
    content = pa.py_buffer(block.encode(errors="replace"))
    places = [str(place) for place in range(len(header.fields))]
    reading = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=content.size + 1, column_names=places
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
    )
    as_text = pyarrow.csv.ConvertOptions(
        column_types=text_schema(places),
        null_values=[""],
        strings_can_be_null=True,
        check_utf8=False,
    )
    try:
        table = pyarrow.csv.read_csv(content, reading, parsing, as_text)
        return [column.combine_chunks() for column in table.columns]
    except pa.ArrowInvalid:
        if not ragged:
            raise InputError(f"the rows from line {number} on are not CSV") from None
    row = ragged[0]
    line = number + block.count("\n", 0, max(block.find(f"\n{row.text}\n"), 0))
    raise InputError(
        f"line {line} has {row.actual_columns} cells, but the header on line {header.number} has "
        f"{row.expected_columns}; give --header-row if that is a title, remove any note below the "
        f"records, and put quotes around a cell that holds {header.delimiter!r}"
    )
