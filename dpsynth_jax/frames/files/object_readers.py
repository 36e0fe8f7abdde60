"""PyArrow and Polars objects as parts. Their types are public, like a DataFrame's."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.names import common_schema
from dpsynth_jax.frames.files.parquet_reader import parquet_part, with_stored_orders
from dpsynth_jax.frames.files.part import Part, batch_rows, reading, value_type, with_constants

DATASET = "the Arrow data set"


def object_parts(data: Any) -> list[Part]:
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [_sliced("the Arrow table", pa.table(data), lambda rows: rows)]
    if any(kind.__module__.startswith("polars.") for kind in type(data).__mro__):
        import polars as pl

        if isinstance(data, pl.DataFrame):
            return [_sliced("the Polars frame", data, pl.DataFrame.to_arrow)]
        if isinstance(data, pl.LazyFrame):
            return [_lazy_part(data)]
    import pyarrow.dataset as ds

    if isinstance(data, ds.Dataset):
        return _dataset_parts(data)
    raise InputError(
        "The table must be a pandas or Polars frame, a PyArrow Table or Dataset, a file, a folder "
        f"or a list of files, not {type(data).__name__}."
    )


def _sliced(name: str, table: Any, to_arrow: Callable[[Any], pa.Table]) -> Part:
    with reading(name):
        schema = to_arrow(table.slice(0, 0)).schema
    rows = batch_rows(len(schema))
    sizes = [min(rows, len(table) - start) for start in range(0, len(table), rows)]

    def read(pieces: range) -> Iterator[pa.Table]:
        return (to_arrow(table.slice(piece * rows, rows)) for piece in pieces)

    return Part(name, schema, read, sizes, len(table))


def _lazy_part(query: Any) -> Part:
    name = "the Polars query"
    with reading(name):
        schema = query.clear().collect().to_arrow().schema

    def read(pieces: range) -> Iterator[pa.Table]:
        return (f.to_arrow() for f in query.collect_batches(chunk_size=batch_rows(len(schema))))

    return Part(name, schema, read, [1])


def _dataset_parts(dataset: Any) -> list[Part]:
    try:
        fragments = list(dataset.get_fragments())
    except ValueError:  # A filtered data set does not list them.
        fragments = []
    if not fragments:
        return [_scanned(DATASET, dataset, with_stored_orders(dataset.schema, None))]
    stored = []
    for fragment in fragments:
        with reading(name := getattr(fragment, "path", DATASET)):
            stored.append(_scanned(name, fragment, fragment.physical_schema, schema=dataset.schema))
    # Arrow would drop a column, fill it with nulls or cast it, and say nothing.
    common_schema(stored, [{name: name for name in part.schema.names} for part in stored])
    return [_fragment_part(*pair, dataset.schema) for pair in zip(fragments, stored, strict=True)]


def _fragment_part(fragment: Any, scanned: Part, schema: pa.Schema) -> Part:
    """Where the data set converts nothing, Parquet is read directly, which keeps dictionaries."""
    import pyarrow.dataset as ds

    keys = ds.get_partition_keys(fragment.partition_expression)
    in_file = pa.schema([field for field in schema if field.name not in keys])
    part = scanned
    if not isinstance(fragment, ds.ParquetFileFragment):
        return dataclasses.replace(part, schema=schema)
    with reading(scanned.name):
        schema = with_stored_orders(schema, fragment.metadata)
        if scanned.schema.equals(in_file):
            groups = [group.id for group in fragment.row_groups]
            constants = {n: pa.scalar(keys[n], value_type(schema.field(n).type)) for n in keys}
            part = with_constants(parquet_part(scanned.name, fragment.open, groups), constants)
    return dataclasses.replace(part, schema=schema)


def _scanned(name: str, data: Any, columns: pa.Schema, **options: Any) -> Part:
    def read(pieces: range) -> Iterator[pa.Table]:
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        for batch in data.to_batches(batch_size=batch_rows(len(columns)), **ahead, **options):
            yield pa.Table.from_batches([batch])

    return Part(name, columns, read, [1])
