"""Write a table in chunks, to a file that appears only when it is complete."""

import collections
import contextlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dpsynth_jax.atomic import atomic_write
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.files.csv_writer import CsvEncoder
from dpsynth_jax.frames.files.parquet_writer import ParquetEncoder
from dpsynth_jax.frames.paths import output_format, usual_delimiter
from dpsynth_jax.table.text import spell

CHUNKS_WAITING = 2


class TableWriter:
    """Takes the chunks of a table in order. `n_rows` counts the rows that it has taken."""

    def __init__(self, encoder: CsvEncoder | ParquetEncoder, thread: ThreadPoolExecutor) -> None:
        self._encoder, self._thread = encoder, thread
        self._waiting: collections.deque[Future] = collections.deque()
        self._names: list[str] | None = None
        self.n_rows = 0

    def write(self, frame: pd.DataFrame) -> None:
        """Queue a chunk. It is not copied, so the arrays behind it must not be used again."""
        names = [str(name) for name in frame.columns]
        if not names or names != (self._names or names):
            raise InputError("Every chunk of a table must have the same columns, and at least one.")
        self._names = names
        self._wait_for(CHUNKS_WAITING - 1)
        self._waiting.append(self._thread.submit(self._encode, frame.copy(deep=False)))
        self.n_rows += len(frame)

    def _encode(self, frame: pd.DataFrame) -> None:
        columns = [_to_arrow(column) for _, column in frame.items()]
        self._encoder.write(pa.table(columns, names=self._names))

    def _wait_for(self, left: int) -> None:
        while len(self._waiting) > left:
            self._waiting[0].result()  # A failure stays in the queue, and fails the whole file.
            self._waiting.popleft()


@contextlib.contextmanager
def table_writer(
    path: str | os.PathLike[str], dtypes: Mapping[Any, Any] | pd.Series | None = None
) -> Iterator[TableWriter]:
    """Write CSV or Parquet, by the path's suffix, encoding on another thread.

    Parquet records the types of the first chunk, or those in `dtypes`, such as a template's. So a
    column may come as an Arrow dictionary, which is fastest, and still be recorded as plain text.
    """
    path = Path(path)
    is_csv = output_format(path) == "CSV"
    given = {} if dtypes is None else dtypes
    template = pd.DataFrame({str(name): pd.Series(dtype=held) for name, held in given.items()})
    types = {str(name): _to_arrow(column).type for name, column in template.items()}
    with atomic_write(path) as draft, draft.open("wb") as file:
        encoder = CsvEncoder(file, usual_delimiter(path)) if is_csv else ParquetEncoder(file, types)
        with contextlib.closing(encoder), ThreadPoolExecutor(1, "dpsynth-write") as thread:
            writer = TableWriter(encoder, thread)
            yield writer
            if writer._names is None:
                writer.write(template)
            writer._wait_for(0)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    with table_writer(path) as writer:
        writer.write(frame)


def _to_arrow(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    column = pd.Series(np.asarray(column)) if isinstance(column.dtype, pd.SparseDtype) else column
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # Objects of several types.
        texts = pa.array(map(spell, np.asarray(column, object)), pa.large_string())
        return texts.dictionary_encode() if column.dtype == "category" else texts
