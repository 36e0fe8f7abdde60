"""The linkage audit at the front door, warm, beside faiss and SciPy on all cores."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

import dpsynth_jax as dp
from benchmarks.audit_peers import RUNS, flat_index, kd_tree, time_peer
from benchmarks.audit_tables import numeric_tables, real_tables

SHAPES = [(4, False), (6, True), (10, False)]
# A peer that would take longer than this is timed on a second's worth of queries or more.
PATIENCE = 8.0


def cases(data: Path | None) -> Iterator[tuple[str, list[pd.DataFrame]]]:
    yield from real_tables(data, 2)
    for n_rows in 25_000, 1_000_000:
        for n_columns, labels in SHAPES:
            name = f"{n_columns - 1} numbers, 1 category" if labels else f"{n_columns} numbers"
            yield name, numeric_tables(n_rows, n_columns, labels)


def best_of(job: Callable[[], float]) -> float:
    seconds = [job()]
    while len(seconds) < 15 and sum(seconds) < 1:
        seconds.append(job())
    return min(seconds)


def time_ours(synth: pd.DataFrame, orig: pd.DataFrame) -> float:
    start = time.perf_counter()
    dp.audit_linkage_risk(synth, orig)
    return time.perf_counter() - start


def time_theirs(peer: Callable, synth: pd.DataFrame, orig: pd.DataFrame) -> tuple[float, str]:
    n_queries = 1_024
    while n_queries < len(orig):
        building, asking = time_peer(peer, synth, orig, n_queries)
        seconds = building + asking * len(orig) / n_queries
        if seconds < PATIENCE:
            break
        if asking > 1:
            return seconds, f"{seconds:,.0f}*"
        n_queries = int(n_queries * 1.5 / asking) // RUNS * RUNS
    seconds = best_of(lambda: sum(time_peer(peer, synth, orig, len(orig))))
    return seconds, f"{seconds:.3g}"


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for name, tables in cases(data):
        time_ours(tables[0], tables[1][:1_000])  # This compiles the same program.
        ours = best_of(lambda tables=tables: time_ours(*tables))
        faiss, scipy = (time_theirs(peer, *tables) for peer in (flat_index, kd_tree))
        rows.append(
            {
                "Table": name,
                "Rows in each": f"{len(tables[0]):,}",
                "Ours s": ours,
                "faiss s": faiss[1],
                "SciPy s": scipy[1],
                "Speed-up": min(faiss, scipy)[0] / ours,
            }
        )
    return pd.DataFrame(rows)
