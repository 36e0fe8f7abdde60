"""Read Parquet by row groups, leaving text in the dictionaries in which it is stored."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.frames.files.part import BATCH_BYTES, Part, batch_rows, is_text, value_type

BUFFER_BYTES, DICTIONARY_BYTES = 2**20, 2**20


def open_parquet(path: Path, options: ReadOptions) -> Part:
    return parquet_part(str(path), lambda: pa.OSFile(str(path)))


def parquet_part(
    name: str, open_file: Callable[[], pa.NativeFile], groups: Sequence[int] | None = None
) -> Part:
    """The given row groups, or all. The footer is not kept, since thousands would fill memory."""
    with open_file() as file:
        parquet = pq.ParquetFile(file)
        schema = with_stored_orders(parquet.schema_arrow, parquet.metadata)
        chosen = range(parquet.num_row_groups) if groups is None else groups
        sizes = [parquet.metadata.row_group(group).num_rows for group in chosen]

    def read(pieces: range) -> Iterator[pa.Table]:
        with open_file() as file:
            yield from _read_groups(file, schema, [chosen[piece] for piece in pieces])

    return Part(name, schema, read, sizes, sum(sizes))


def with_stored_orders(schema: pa.Schema, footer: pq.FileMetaData | None) -> pa.Schema:
    """Without the order of a categorical column, unless the file holds it.

    Only Arrow's own writer keeps it, as a dictionary page. Otherwise labels are read in the order
    in which the rows first show them, and that is private.
    """

    def is_stored(name: str) -> bool:
        if not (footer and (footer.created_by or "").startswith("parquet-cpp")):
            return False
        if name not in footer.schema.names:
            return False
        place, groups = footer.schema.names.index(name), range(footer.num_row_groups)
        return all(footer.row_group(group).column(place).has_dictionary_page for group in groups)

    for place, field in enumerate(schema):
        if getattr(field.type, "ordered", False) and not is_stored(field.name):
            unordered = pa.dictionary(field.type.index_type, field.type.value_type)
            schema = schema.set(place, field.with_type(unordered))
    return schema


def _read_groups(file: pa.NativeFile, schema: pa.Schema, groups: list[int]) -> Iterator[pa.Table]:
    footer = pq.read_metadata(file)
    described = [footer.row_group(group) for group in groups]
    texts = [place for place, held in enumerate(schema.types) if is_text(value_type(held))]
    parquet = pq.ParquetFile(
        file,
        metadata=footer,
        read_dictionary=[i for i in texts if all(_is_coded(g.column(i)) for g in described)],
        buffer_size=BUFFER_BYTES,
        pre_buffer=False,  # It would keep all that has been read.
        page_checksum_verification=True,
    )
    row_bytes = max(group.total_byte_size // max(group.num_rows, 1) for group in described)
    rows = max(min(batch_rows(len(schema)), BATCH_BYTES // max(row_bytes, 1)), 1)
    for batch in parquet.iter_batches(rows, groups):
        for place in texts:  # Arrow checks neither the text's encoding nor the indices.
            batch.column(place).validate(full=True)
        yield pa.Table.from_batches([batch])


def _is_coded(chunk: pq.ColumnChunkMetaData) -> bool:
    """Writers give up a dictionary that grows large, and Arrow would then build an endless one."""
    most_bytes = DICTIONARY_BYTES + 3 * chunk.num_values
    return chunk.has_dictionary_page and chunk.total_uncompressed_size <= most_bytes
