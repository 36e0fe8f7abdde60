"""How the adaptive synthesizer's time and memory grow with the columns, at 100,000 rows."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from benchmarks.adaptive_tables import DELTA, NEIGHBOURS, wide_table
from benchmarks.harness import time_call
from dpsynth_jax import Schema, dp_adaptive_synth
from dpsynth_jax.synth.adaptive import memory_needed

WIDTHS = (25, 100)


def release(n_columns: int) -> Callable[[], Any]:
    frame, schema = wide_table(n_columns)
    options = {"delta": DELTA, "schema": schema, "neighbours": NEIGHBOURS}
    return lambda: dp_adaptive_synth(frame, **options).synthetic_data


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for n_columns in WIDTHS:
        timing, (frame, schema) = time_call(release, n_columns, repeats=1), wide_table(n_columns, 1)
        with jax.enable_x64():
            estimate = memory_needed(Schema(schema).encode(frame).domain)
        rows.append(
            {
                "Columns": n_columns,
                "Cold s": timing.cold,
                "Warm s": timing.warm,
                "Warm ms a pair": 1e3 * timing.warm / math.comb(n_columns, 2),
                "`memory_needed` MB": estimate / 1e6,
                "Process peak MB": timing.peak_mb,
            }
        )
    return pd.DataFrame(rows)
