"""PATE on the real tables, beside independent columns and the copula: median of 5 seeds."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.scoring import TARGETS, RealTable, load_table
from dpsynth_jax import ReleaseWarning, dp_copula_synth, dp_pate_synth

SEEDS = range(5)
RECORDS = 1_000


def shuffled(table: RealTable, seed: int, n_rows: int | None = None) -> pd.DataFrame:
    """Independent columns with exact marginals. It is not private."""
    rng = np.random.default_rng(seed)
    return table.frame.apply(
        lambda column: column.iloc[rng.permutation(len(column))[:n_rows]].array
    )


def released(synthesize: Callable, table: RealTable, seed: int, **options: Any) -> pd.DataFrame:
    return synthesize(table.frame, schema=table.schema, key=seed, **options).synthetic_data


def pate(**options: Any) -> Callable[[RealTable, int], pd.DataFrame]:
    return functools.partial(released, dp_pate_synth, **options)


CASES = {
    "Independent columns, exact marginals": shuffled,
    "Copula": functools.partial(released, dp_copula_synth),
    "**PATE**": pate(),
    "PATE, epsilon 0.1": pate(epsilon=0.1),
    "PATE, epsilon 10": pate(epsilon=10),
}
ADULT_CASES = {
    **{f"PATE, {count:,} teachers": pate(n_teachers=count) for count in (10, 3_000, 30_000)},
    f"{RECORDS:,} rows: independent columns": functools.partial(shuffled, n_rows=RECORDS),
    f"{RECORDS:,} rows: `per_record`": pate(n_synth=RECORDS, mode="per_record"),
    f"{RECORDS:,} rows: student": pate(n_synth=RECORDS),
}


def run(data: Path | None) -> pd.DataFrame:
    warnings.simplefilter("ignore", ReleaseWarning)
    rows = []
    for name in TARGETS:
        table = load_table(data, name)
        for label, make in (CASES | (ADULT_CASES if name == "adult" else {})).items():
            scores = pd.DataFrame(table.score(make(table, seed)) for seed in SEEDS)
            rows.append({"Table": name, "Method": label, **scores.median()})
    return pd.DataFrame(rows)
