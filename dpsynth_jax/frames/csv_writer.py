"""Write a table as CSV: UTF-8, quoted only where needed, and safe to open in a spreadsheet."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

BATCH_ROWS = 2**16
FORMULA = r"^\s*[=+\-@]"
# A signed number in any usual spelling, or signs alone, computes nothing.
HARMLESS = r"^\s*(?:[+-](?:[$€£¥]?[\d.,' ]+(?:[eE][+-]?\d+)? ?[%€]?|inf)|[=+\-@/]+)$"


def write_csv(table: pa.Table, path: Path, delimiter: str, advance: Callable[[int], None]) -> None:
    """Arrow's own writer would quote every number that is held as text."""
    with path.open("wb") as file:
        file.write(_lines([pa.array([name]) for name in table.column_names], delimiter))
        for batch in table.to_batches(BATCH_ROWS):
            file.write(_lines(batch.columns, delimiter))
            advance(len(batch))


def _lines(columns: Sequence[pa.Array], delimiter: str) -> pa.Buffer:
    # An empty line is no record to most readers.
    empty = '""' if len(columns) == 1 else ""
    cells = (_cells(column, delimiter).fill_null(empty) for column in columns)
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, delimiter), "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def _cells(column: pa.Array, delimiter: str) -> pa.Array:
    if pa.types.is_primitive(column.type):
        return column.cast(pa.string())
    encoded = column.cast(pa.string()).dictionary_encode()
    texts = encoded.dictionary
    runs = pc.and_not(*(pc.match_substring_regex(texts, p) for p in (FORMULA, HARMLESS)))
    texts = pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    needs_quotes = pc.match_substring_regex(texts, f'[{delimiter};"\r\n]|^$')
    return pc.if_else(needs_quotes, quoted, texts).take(encoded.indices)
