"""Generate a population in Parquet files, release it, score the release, and time each stage.

    python -m benchmarks.census --rows 330_000_000 --methods copula adaptive

The baseline is PyArrow alone, on all cores: it reads every row and writes it out again.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from benchmarks.harness import KIB_PER_MB
from benchmarks.population import CHUNK_ROWS, COLUMNS, Census
from dpsynth_jax.threads import in_threads

CHUNKS_A_FILE, CHUNKS_A_GROUP = 64, 8
SCORED_ROWS = 2**20


def generate(folder: Path, n_rows: int) -> None:
    """Labels are plain strings, as most writers leave them."""
    census = Census(n_rows)

    def group(first: int) -> pa.Table:
        chunks = map(census.chunk, range(first, min(first + CHUNKS_A_GROUP, census.n_chunks)))
        return pa.concat_tables(chunks).select(list(COLUMNS))

    def write(first: int) -> None:
        starts = range(first, min(first + CHUNKS_A_FILE, census.n_chunks), CHUNKS_A_GROUP)
        schema = census.chunk(first).select(list(COLUMNS)).schema
        with pq.ParquetWriter(folder / f"{first:07}.parquet", schema, store_schema=False) as writer:
            for start in starts:
                writer.write_table(group(start))

    folder.mkdir()
    in_threads(write, range(0, census.n_chunks, CHUNKS_A_FILE))


def copy_with_pyarrow(source: Path, output: Path) -> dict[str, float]:
    """Reading runs ahead of the one writer, on Arrow's own threads."""
    dataset = pyarrow.dataset.dataset(source)
    with pq.ParquetWriter(output, dataset.schema) as writer:
        for batch in dataset.to_batches(batch_size=CHUNK_ROWS, fragment_readahead=1):
            writer.write_batch(batch)
    return {}


def release(source: Path, output: Path, method: str) -> dict[str, float]:
    import dpsynth_jax as dp
    from dpsynth_jax.frames import terminal

    began: dict[str, float] = {}
    terminal._show.set(lambda activity: began.setdefault(activity, time.perf_counter()))
    start = time.perf_counter()
    result = dp.dp_synthesize(source, method, schema=COLUMNS, utility_eval=False, risk_audit=False)
    fitted = time.perf_counter()
    result.write(output)
    return {
        "Read s": began["Fitting"] - start,
        "Fit s": fitted - began["Fitting"],
        "Draw and write s": time.perf_counter() - fitted,
    }


def score(source: Path, output: Path) -> dict[str, float]:
    """Rows come in no order, so the first are a random sample."""
    import dpsynth_jax as dp

    tables = (pyarrow.dataset.dataset(path).head(SCORED_ROWS) for path in (output, source))
    found = dp.evaluate_marginals(*(table.to_pandas(date_as_object=False) for table in tables), 2)
    return {"tv2": found.tv2}


def _with_peak(stage: Callable[..., Any], *arguments: Any) -> dict[str, float]:
    figures = stage(*arguments) or {}
    return figures | {"Peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / KIB_PER_MB}


def in_new_process(stage: Callable[..., Any], *arguments: Any) -> dict[str, float]:
    """The time includes starting Python, importing and compiling."""
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        figures = pool.submit(_with_peak, stage, *arguments).result()
    return {"Whole s": time.perf_counter() - start} | figures


def measure(n_rows: int, methods: Sequence[str], folder: Path | None = None) -> Iterator[dict]:
    """A population that is already in `folder` is used again."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, output = Path(folder or scratch, f"population-{n_rows}"), Path(scratch, "o.parquet")
        if not source.exists():
            yield {"Rows": n_rows, "Job": "generate"} | in_new_process(generate, source, n_rows)
        baseline = in_new_process(copy_with_pyarrow, source, output)
        yield {"Rows": n_rows, "Job": "PyArrow"} | baseline
        for method in methods:
            output.unlink()
            figures = in_new_process(release, source, output, method)
            if pq.read_metadata(output).num_rows != n_rows:
                raise RuntimeError("The release lacks rows.")
            scores = in_new_process(score, source, output)
            figures |= {"Over PyArrow": figures["Whole s"] / baseline["Whole s"]}
            yield {"Rows": n_rows, "Job": method} | figures | {"tv2": scores["tv2"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--methods", nargs="*", default=["copula", "adaptive"])
    parser.add_argument("--folder", type=Path, help="keep the population here")
    arguments = parser.parse_args()
    rows = []
    for row in measure(arguments.rows, arguments.methods, arguments.folder):
        print(json.dumps(row), flush=True)
        rows.append(row)
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
