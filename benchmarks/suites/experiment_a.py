"""The PUMBA paper's experiment A: the mean of 1,000 Beta(2, 4) values, under Laplace noise."""

from pathlib import Path

import pandas as pd

from benchmarks.pumba_designs import MEAN, METHODS_A, generate_a, release_a, with_error
from dpsynth_jax import study

PAPER = {"Oracle": (0.942, 0.023), "Plug-in": (0.866, 0.022), "PUMBA": (0.952, 0.026)}


def run(data: Path | None) -> pd.DataFrame:
    found = study.coverage_study(0, generate_a, release_a, METHODS_A, MEAN, n=1000, runs=40_000)
    rows = [
        (row.method, with_error(row.coverage, row.coverage_se), row.width, *PAPER[row.method])
        for row in found.itertuples()
    ]
    columns = ["Method", "Coverage", "Width", "Paper's coverage", "Paper's width"]
    return pd.DataFrame(rows, columns=columns)
