"""Streaming a census in and out of files, beside PyArrow's own streams."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import time_call
from benchmarks.population import CHUNK_ROWS, Census
from dpsynth_jax.frames.files import open_source, table_writer

CASES = (("parquet", 8), ("parquet", 64), ("csv", 2), ("csv", 16))  # In chunks of rows.


def _write(path: Path, n_chunks: int, is_ours: bool) -> Callable[[], None]:
    """Both writers get text in dictionaries."""
    chunk = Census(CHUNK_ROWS).chunk(0)
    frame = chunk.to_pandas(types_mapper=pd.ArrowDtype)
    labelled = [field.name for field in chunk.schema if pa.types.is_dictionary(field.type)]

    def ours() -> None:
        with table_writer(path, dict.fromkeys(labelled, pd.ArrowDtype(pa.string()))) as writer:
            for _ in range(n_chunks):
                writer.write(frame)

    def peer() -> None:
        open_writer = pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
        with open_writer(path, chunk.schema) as writer:
            for _ in range(n_chunks):
                writer.write_table(chunk)

    return ours if is_ours else peer


def _read(path: Path, n_chunks: int, is_ours: bool) -> Callable[[], int]:
    """Both readers keep Parquet text in dictionaries, and read CSV as text."""
    template = open_source(path).template
    texts = [name for name in template if pd.api.types.is_string_dtype(template[name].dtype)]

    def peer() -> int:
        if path.suffix == ".parquet":
            file = pq.ParquetFile(path, read_dictionary=texts)
            return sum(map(len, file.iter_batches(CHUNK_ROWS)))
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(texts, pa.string()))
        return sum(map(len, pyarrow.csv.open_csv(path, convert_options=as_text)))

    return (lambda: sum(map(len, open_source(path).batches()))) if is_ours else peer


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for suffix, n_chunks in CASES:
            for verb, prepare in (("write", _write), ("read", _read)):
                # Ours runs second, so that both readers get the file that it wrote.
                peer, ours = (
                    time_call(prepare, Path(folder, f"census.{suffix}"), n_chunks, is_ours)
                    for is_ours in (False, True)
                )
                rows.append(
                    {
                        "Job": f"{verb} .{suffix}",
                        "Rows": f"{n_chunks * CHUNK_ROWS:,}",
                        "Seconds": ours.warm,
                        "PyArrow s": peer.warm,
                        "Ratio": ours.warm / peer.warm,
                        "Peak MB": ours.peak_mb,
                    }
                )
    return pd.DataFrame(rows)
