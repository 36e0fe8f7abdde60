"""Marginals and the copula at the front door, beside vectorised NumPy, on 8 real columns."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import numpy_synth
from benchmarks.harness import time_call

SIZES = (10_000, 500_000, 5_000_000)
LOWER, UPPER = -6, 6


def normal_table(n_rows: int) -> tuple[pd.DataFrame, dict]:
    values = np.random.default_rng(0).normal(size=(8, n_rows))
    values[1:] += 0.5 * values[0]
    frame = pd.DataFrame(dict(zip("abcdefgh", values, strict=True)))
    return frame, {name: {"type": "real", "lower": LOWER, "upper": UPPER} for name in frame}


def ours(method: str, n_rows: int, declared: bool) -> Callable[[], Any]:
    from dpsynth_jax import dp_synthesize

    frame, schema = normal_table(n_rows)
    options = {"schema": schema if declared else None, "utility_eval": False, "risk_audit": False}
    return lambda: dp_synthesize(frame, method, **options).synthetic_data


def peer(method: str, n_rows: int) -> Callable[[], Any]:
    return functools.partial(getattr(numpy_synth, method), normal_table(n_rows)[0], LOWER, UPPER)


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for method in ("marginals", "copula"):
        for n_rows in SIZES:
            numpy = time_call(peer, method, n_rows)
            for declared in (True, False) if n_rows == SIZES[-1] else (True,):
                timing = time_call(ours, method, n_rows, declared)
                rows.append(
                    {
                        "Method": method + ("" if declared else ", no schema"),
                        "Rows": f"{n_rows:,}",
                        "Cold s": timing.cold,
                        "Warm s": timing.warm,
                        "NumPy s": numpy.warm,
                        "Speed-up": numpy.warm / timing.warm,
                        "Peak MB": timing.peak_mb,
                        "NumPy MB": numpy.peak_mb,
                    }
                )
    return pd.DataFrame(rows)
