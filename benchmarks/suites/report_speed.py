"""What the default reports add to `dp_synthesize`, on a small table, a large one and a wide one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import dpsynth_jax as dp
from benchmarks.adaptive_tables import wide_table
from benchmarks.harness import time_call

SHAPES = (500, 8), (50_000, 8), (1_000_000, 8), (10_000, 100)


def reports(n_rows: int, n_columns: int, **parts: bool) -> Callable[[], Any]:
    """A second sample stands in for the synthetic table."""
    both = dp.datasets.adult_sample(2 * n_rows)
    if n_columns != both.shape[1]:
        both = wide_table(n_columns, 2 * n_rows)[0]
    return lambda: dp.compare(both[:n_rows], both[n_rows:], **parts).to_html()


def utility(*shape: int) -> Callable[[], Any]:
    return reports(*shape, risk=False)


def risk(*shape: int) -> Callable[[], Any]:
    return reports(*shape, utility=False)


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for shape in SHAPES:
        row: dict[str, Any] = {"Rows": f"{shape[0]:,}", "Columns": shape[1]}
        for part in utility, risk:
            timing, name = time_call(part, *shape, repeats=1), part.__name__.title()
            row |= {f"{name}, cold s": timing.cold, f"{name}, warm s": timing.warm}
        rows.append(row)
    return pd.DataFrame(rows)
