"""Write a table as CSV: UTF-8, quoted only where needed, and safe to open in a spreadsheet."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from dpsynth_jax.frames.files.part import batch_rows, value_type
from dpsynth_jax.table import durations

FORMULA = r"^\s*[=+\-@]"
# A signed number in any usual spelling, a negative duration, or signs alone, computes nothing.
HARMLESS = (
    r"^\s*(?:[+-](?:[$€£¥]?[\d.,' ]+(?:[eE][+-]?\d+)? ?[%€]?|inf)|-\d+ days \+[\d:.]+|[=+\-@/]+)$"
)


class CsvEncoder:
    """Arrow's own writer would quote every number that is held as text."""

    def __init__(self, file: BinaryIO, delimiter: str) -> None:
        self._file, self._delimiter = file, delimiter

    def write(self, table: pa.Table) -> None:
        if not self._file.tell():
            names = [pa.array([name]) for name in table.column_names]
            self._file.write(_lines(names, self._delimiter))
        for batch in table.to_batches(batch_rows(table.num_columns) // 4):
            if len(batch):
                self._file.write(_lines(batch.columns, self._delimiter))

    def close(self) -> None:
        self._file.flush()


def _lines(columns: Sequence[pa.Array], delimiter: str) -> pa.Buffer:
    # An empty line is no record to most readers.
    empty = '""' if len(columns) == 1 else ""
    cells = (_cells(column).fill_null(empty) for column in columns)
    lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, delimiter), "", "\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_duration(column.type):  # Arrow would write bare ticks.
        return durations.write(durations.seconds(column))
    if pa.types.is_primitive(value_type(column.type)):
        return column.cast(pa.string())
    if not pa.types.is_dictionary(column.type):
        column = column.cast(pa.string()).dictionary_encode()
    texts = column.dictionary.cast(pa.string())
    runs = pc.and_not(*(pc.match_substring_regex(texts, p) for p in (FORMULA, HARMLESS)))
    texts = pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    # A spreadsheet that splits at another delimiter could find a formula after it.
    needs_quotes = pc.match_substring_regex(texts, r'[,;\t|"\r\n]|^$')
    return pc.if_else(needs_quotes, quoted, texts).take(column.indices)
