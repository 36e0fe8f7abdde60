"""Choose the reader for whatever the user has."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.csv_reader import open_csv
from dpsynth_jax.frames.files.object_readers import object_parts
from dpsynth_jax.frames.files.office_readers import (
    open_excel,
    open_sas,
    open_sas_transport,
    open_stata,
)
from dpsynth_jax.frames.files.options import ReadOptions
from dpsynth_jax.frames.files.parquet_reader import open_parquet
from dpsynth_jax.frames.files.part import Part, reading, with_constants
from dpsynth_jax.frames.files.source import Source
from dpsynth_jax.frames.paths import check_one_table, partition_values, table_files, table_format

READERS = {
    "CSV": open_csv,
    "Parquet": open_parquet,
    "Excel": open_excel,
    "Stata": open_stata,
    "SAS": open_sas,
    "SAS transport": open_sas_transport,
}


def open_source(data: Any, options: ReadOptions | None = None) -> Source:
    """Open a table, reading only headers and footers and refusing at once what they show.

    `data` is a file, a folder, a list of them, a PyArrow Dataset or Table, or a Polars DataFrame
    or LazyFrame.
    """
    options = options or ReadOptions()
    paths = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return Source(object_parts(data), False, options.declared)
    files = [(file, Path(path)) for path in paths for file in table_files(Path(path))]
    check_one_table([file for file, _ in files])
    parts = [_open_file(file, folder, options) for file, folder in files]
    return Source(parts, table_format(files[0][0]) != "Parquet", options.declared)


def read_table(data: Any, options: ReadOptions | None = None) -> pd.DataFrame:
    """All rows of anything that `open_source` takes, in its template's dtypes."""
    return open_source(data, options).read()


def _open_file(path: Path, folder: Path, options: ReadOptions) -> Part:
    with reading(path):
        stamp = _stamp(path)
        part = READERS[table_format(path)](path, options)

    def require_unchanged() -> None:
        if _stamp(path) != stamp:
            raise InputError("it changed while it was being read")

    def read(pieces: range) -> Iterator[pa.Table]:
        require_unchanged()
        yield from part.read(pieces)
        require_unchanged()

    # As text, since a type inferred from the folders' names would depend on the rows.
    values = partition_values(path, folder)
    constants = {name: pa.scalar(value, pa.large_string()) for name, value in values.items()}
    return with_constants(dataclasses.replace(part, read=read), constants)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
