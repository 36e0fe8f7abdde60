"""A release's rows to a file, block by block. Several hosts write a folder, a part for each."""

import contextlib
import functools
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files import table_writer
from dpsynth_jax.frames.paths import output_format
from dpsynth_jax.frames.result import Synthesis, SyntheticRows
from dpsynth_jax.frames.terminal import counted
from dpsynth_jax.hosts import Hosts
from dpsynth_jax.table import Column
from dpsynth_jax.table.decoding import decode, decode_typed
from dpsynth_jax.table.storage import Storage
from dpsynth_jax.table.text import printable_numbers


def _for_file(is_parquet: bool, values: np.ndarray, column: Column, storage: Storage) -> pd.Series:
    """Parquet gets types for what was only text. Arrow's own strings stay strings."""
    is_typed = is_parquet and not isinstance(storage.dtype, pd.ArrowDtype)
    return (decode_typed if is_typed else decode)(values, column, storage)


def _for_writer(
    is_parquet: bool, values: np.ndarray, column: Column, storage: Storage
) -> pd.Series:
    """Text goes to the writer as codes or numbers, which it need not hash or check cell by cell."""
    labels, is_text = column.categories, storage.is_text and not storage.is_object
    if column.type in ("integer", "real") and is_text and not (is_parquet or column.missing):
        return _held(printable_numbers(values, column.type))
    if not (labels and storage.is_text and all(isinstance(label, str) for label in labels)):
        return _for_file(is_parquet, values, column, storage)
    missing = np.isnan(values)
    if not missing.any():
        codes = pa.array(values.astype(np.int32))
    elif column.missing is None or storage.categorical:
        codes = pa.array(np.where(missing, 0, values).astype(np.int32), mask=missing)
    else:
        return _for_file(is_parquet, values, column, storage)
    coded = pa.DictionaryArray.from_arrays(codes, pa.array(labels, pa.string()), safe=False)
    return _held(coded)


def _held(cells: pa.Array) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(cells), copy=False)


def require_new_folder(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists. Several processes write a folder, which must be new.")


@contextlib.contextmanager
def _own_part(path: Path, hosts: Hosts) -> Iterator[Path]:
    """This host's file in a folder that gets its name only when every part is complete."""
    if hosts.count == 1:
        yield path
        return
    token = hosts.gather(secrets.token_hex(8).encode())[0].decode()
    draft = path.with_name(f"{path.name}.{token}.partial")
    try:
        with hosts.failing_together():
            require_new_folder(path)
            if hosts.leads:
                draft.mkdir()
        with hosts.failing_together():
            if not draft.is_dir():
                raise InputError(f"All processes must share the folder {path.parent}.")
            yield draft / f"part-{hosts.index:05}{path.suffix}"
        with hosts.failing_together():
            if hosts.leads:
                draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_rows(result: Synthesis, rows: SyntheticRows, path: Path) -> None:
    is_parquet = output_format(path) == "Parquet"
    no_rows = np.zeros((len(result.schema) + bool(result.by), 0))
    dtypes = result._frame(no_rows, functools.partial(_for_file, is_parquet)).dtypes
    decoder = functools.partial(_for_writer, is_parquet)
    frames = result._blocks(rows, lambda _, values: result._frame(values, decoder))
    with _own_part(path, rows.hosts) as part, table_writer(part, dtypes) as writer:
        for each in counted(frames, "Writing"):
            writer.write(each)
