"""PATE's front door beside the copula's, on Adult and on a million rows drawn from it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.harness import time_call
from benchmarks.scoring import load_table

SIZES = (10_000, 1_000_000)


def front_door(data: Path, method: str, n_rows: int) -> Callable[[], Any]:
    import dpsynth_jax

    adult, synthesize = load_table(data, "adult"), getattr(dpsynth_jax, f"dp_{method}_synth")
    frame = adult.frame.sample(n_rows, replace=True, random_state=0, ignore_index=True)
    return lambda: synthesize(frame, schema=adult.schema).synthetic_data


def run(data: Path | None) -> pd.DataFrame:
    load_table(data, "adult")
    rows = []
    for n_rows in SIZES:
        pate, copula = (time_call(front_door, data, name, n_rows) for name in ("pate", "copula"))
        rows.append(
            {
                "Rows": f"{n_rows:,}",
                "Cold s": pate.cold,
                "Warm s": pate.warm,
                "Copula warm s": copula.warm,
                "Ratio": pate.warm / copula.warm,
                "Peak MB": pate.peak_mb,
            }
        )
    return pd.DataFrame(rows)
