"""Tables in CSV and Parquet files. No dtype of a frame read here depends on its rows."""

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.csv_reader import CsvOptions, read_csv
from dpsynth_jax.frames.csv_writer import write_csv
from dpsynth_jax.frames.paths import table_format

Advance = Callable[[int], None]
TEXT = pd.StringDtype("pyarrow", na_value=np.nan)


def read_table(
    files: Sequence[Path], options: CsvOptions | None = None, advance: Advance = lambda files: None
) -> pd.DataFrame:
    """The rows of files of one format: CSV as text, Parquet in its storage types."""
    tables: list[pa.Table] = []
    for path in files:
        table = _read_file(path, options or CsvOptions())
        tables.append(_aligned(table, path, tables[0], files[0]) if tables else table)
        advance(1)
    types = (lambda _: TEXT) if table_format(files[0]) == "CSV" else _storage_dtype
    return pa.concat_tables(tables, promote_options="permissive").to_pandas(types_mapper=types)


def write_table(frame: pd.DataFrame, path: Path, advance: Advance = lambda rows: None) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    if table_format(path) == "CSV":
        write_csv(table, path, "\t" if path.suffix.lower() == ".tsv" else ",", advance)
    else:
        _write_parquet(table, path, advance)


def _read_file(path: Path, options: CsvOptions) -> pa.Table:
    try:
        table = read_csv(path, options) if table_format(path) == "CSV" else _read_parquet(path)
        names = table.column_names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"the column name {repeated[0]!r} is repeated")
    except UnicodeError:
        cause = f"it is not {options.encoding} text; give its --encoding, such as cp1252 or utf-16"
    except OSError as error:
        cause = error.strerror or str(error)
    except (InputError, pa.ArrowException, csv.Error) as error:
        cause = str(error)
    else:
        return table
    raise InputError(f"Cannot read {path}: {' '.join(cause.split()).rstrip('.')}.")


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet as pq

    with pa.OSFile(str(path)) as file:
        table = pq.ParquetFile(file).read().replace_schema_metadata()
    # pandas stores an unnamed index under such a name.
    table = table.drop_columns([n for n in table.column_names if re.match(r"__index_level_\d", n)])
    if nested := [field for field in table.schema if pa.types.is_nested(field.type)]:
        raise InputError(f"column {nested[0].name!r} holds lists or records, not single values")
    # pandas cannot compute on these two. Writers use the first for text that is all missing.
    as_text = dict.fromkeys([pa.null(), pa.string_view()], pa.large_string())
    return table.cast(pa.schema([f.with_type(as_text.get(f.type, f.type)) for f in table.schema]))


def _aligned(table: pa.Table, path: Path, first: pa.Table, first_path: Path) -> pa.Table:
    if odd := sorted(set(table.column_names) ^ set(first.column_names)):
        raise InputError(f"Only one of {first_path} and {path} has the column {odd[0]!r}.")
    for name in first.column_names:
        types = [part[name].type for part in (first, table)]
        values = {str(getattr(held, "value_type", held)).removeprefix("large_") for held in types}
        if len(values) > 1:
            raise InputError(
                f"Column {name!r} is {types[0]} in {first_path}, but {types[1]} in {path}."
            )
    return table.select(first.column_names)


def _storage_dtype(arrow: pa.DataType) -> pd.ArrowDtype | None:
    """By default one null turns integers into floats. A dictionary stays a Categorical."""
    return None if pa.types.is_dictionary(arrow) else pd.ArrowDtype(arrow)


def _write_parquet(table: pa.Table, path: Path, advance: Advance) -> None:
    import pyarrow.parquet as pq

    # Tell pandas to read back its usual dtypes, and masked ones for integers and flags with nulls.
    usual = table.slice(0, 0).to_pandas(ignore_metadata=True)
    for name, column in usual.items():
        if column.dtype.kind in "iub" and table[name].null_count:
            usual[name] = pd.array(column.to_numpy())
    schema = table.schema.with_metadata(pa.Schema.from_pandas(usual, preserve_index=False).metadata)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for batch in table.to_batches(2**20):
            writer.write_batch(batch)
            advance(len(batch))
