"""Write Parquet, a row group for each chunk."""

import base64
from collections.abc import Mapping
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.types import is_dictionary

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.cells import as_type
from dpsynth_jax.frames.files.part import is_text, value_type


class ParquetEncoder:
    """Plain text and dictionaries of text are the same bytes in Parquet.

    Only the footer's Arrow schema tells them apart, so that is written by hand, last.
    """

    def __init__(self, file: BinaryIO, types: Mapping[str, pa.DataType]) -> None:
        self._file, self._types = file, types
        self._writer: pq.ParquetWriter | None = None
        self._with_nulls: set[str] = set()

    def write(self, table: pa.Table) -> None:
        writer = self._writer or self._start(table.schema)
        columns = []
        for field, column in zip(writer.schema, table.columns, strict=True):
            try:
                chunks = [as_type(chunk, field.type) for chunk in column.chunks]
            except pa.ArrowException:
                raise InputError(
                    f"Column {field.name!r} is written as {field.type}, "
                    f"which cannot hold a chunk of {column.type}."
                ) from None
            columns.append(pa.chunked_array(chunks, field.type))
            if column.null_count:
                self._with_nulls.add(field.name)
        if len(table):
            writer.write_table(pa.table(columns, schema=writer.schema))

    def _start(self, first: pa.Schema) -> pq.ParquetWriter:
        recorded = [_recorded(self._types.get(field.name), field.type) for field in first]
        self._recorded = pa.schema(zip(first.names, recorded, strict=True))
        written = [
            pa.dictionary(pa.int32(), kept) if is_text(kept) and is_dictionary(given) else kept
            for kept, given in zip(recorded, first.types, strict=True)
        ]
        self._writer = pq.ParquetWriter(
            self._file,
            pa.schema(zip(first.names, written, strict=True)),
            store_schema=False,
            write_page_checksum=True,
            write_statistics=False,  # A fifth of the time, and no use on rows in random order.
        )
        return self._writer

    def close(self) -> None:
        if self._writer is None:
            return
        with self._writer as writer:
            # pandas is to read back its usual dtypes, and masked ones where nulls need them.
            usual = self._recorded.empty_table().to_pandas()
            for name, column in usual.items():
                if column.dtype.kind in "iub" and name in self._with_nulls:
                    usual[name] = pd.array(column.to_numpy())
            metadata = pa.Schema.from_pandas(usual, preserve_index=False).metadata
            schema = base64.b64encode(self._recorded.with_metadata(metadata).serialize())
            if writer.is_open:
                writer.add_key_value_metadata(metadata | {b"ARROW:schema": schema})


def _recorded(asked: pa.DataType | None, given: pa.DataType) -> pa.DataType:
    """A type that later chunks fit too. Objects and categories take theirs from the cells."""
    if asked is None:
        asked = given
    is_open = asked == pa.null() or is_dictionary(asked)
    values = value_type(given) if is_open else asked
    values = pa.large_string() if values in (pa.null(), pa.string_view()) else values
    return pa.dictionary(pa.int32(), values, asked.ordered) if is_dictionary(asked) else values
