"""Time and peak memory of whole audits, each in a fresh process. On a GPU it times that device."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.audit_tables import numeric_tables
from benchmarks.harness import time_call

CASES = [
    ("audit_risk", "Adult sample", 500),
    ("audit_risk", "Adult sample", 50_000),
    ("audit_risk", "Adult sample", 1_000_000),
    ("audit_risk", "8 numbers", 1_000_000),
    ("audit_linkage_risk", "8 numbers", 1_000_000),
]


def prepare(audit: str, table: str, n_rows: int) -> Callable[[], Any]:
    import dpsynth_jax as dp

    if table == "8 numbers":
        return functools.partial(getattr(dp, audit), *numeric_tables(n_rows, 8))
    people = dp.datasets.adult_sample(2 * n_rows)
    return functools.partial(getattr(dp, audit), people[:n_rows], people[n_rows:])


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for audit, table, n_rows in CASES:
        timing = time_call(prepare, audit, table, n_rows, repeats=1)
        rows.append((f"`{audit}`", table, f"{n_rows:,}", timing.cold, timing.warm, timing.peak_mb))
    return pd.DataFrame(
        rows, columns=["Call", "Table", "Rows in each", "Cold s", "Warm s", "Peak MB"]
    )
