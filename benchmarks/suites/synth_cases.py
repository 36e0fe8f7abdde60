"""The copula on two generated tables with no schema, over 100 seeds each."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from dpsynth_jax import dp_copula_synth

SEEDS = range(100)


def correlation_error(seed: int) -> float:
    x, other = np.random.default_rng(seed).normal(size=(2, 50_000))
    frame = pd.DataFrame({"x": x, "y": np.where(0.8 * x + 0.6 * other > 0, "yes", "no")})
    return abs(dp_copula_synth(frame, 0, key=seed).correlation.to_numpy()[0, 1] - 0.8)


def small_table_ks(seed: int) -> float:
    x, y, extra = np.random.default_rng(seed).normal(size=(3, 200))
    frame = pd.DataFrame({"x": x, "y": y + 0.5 * extra})
    synthetic = dp_copula_synth(frame, epsilon=2, key=seed).synthetic_data
    distances = [ks_2samp(frame[name], synthetic[name]).statistic for name in frame]
    return float(np.mean(np.nan_to_num(distances, nan=1)))


def run(data: Path | None) -> pd.DataFrame:
    cases = {
        "Error of a latent correlation of 0.8, normal by yes/no, 50,000 rows": correlation_error,
        "ks of two normal columns, 200 rows, epsilon 2": small_table_ks,
    }
    errors = {name: [case(seed) for seed in SEEDS] for name, case in cases.items()}
    return pd.DataFrame(
        {"Case": name, "Median": np.median(found), "Worst": max(found)}
        for name, found in errors.items()
    )
