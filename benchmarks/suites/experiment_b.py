"""The PUMBA paper's experiment B: a regression slope from five sums with Gaussian noise."""

import functools
from pathlib import Path

import pandas as pd

from benchmarks import pumba_designs as designs
from dpsynth_jax import study

SIZES = [30, 100, 300, 1000]
DIRECT = {"Naive": designs.naive_slope, "PUMBA": designs.pumba_slope}
CHAINS = {
    f"MCMC, {name} priors": functools.partial(designs.mcmc_slope, prior=prior)
    for name, prior in (("unit", study.UNIT_PRIOR), ("weak", study.WEAK_PRIOR))
}
PAPER_COVERAGE = {
    "Naive": (0.095, 0.154, 0.218, 0.391),
    "PUMBA": (0.991, 0.962, 0.956, 0.959),
    "MCMC, unit priors": (0.994, 0.868, 0.515, 0.263),
}
PAPER_WIDTH = {"PUMBA": (2.52, 1.29, 0.413, 0.131)}


def run(data: Path | None) -> pd.DataFrame:
    design = designs.generate_b, designs.release_b
    rows = []
    for methods, runs in ((DIRECT, 10_000), (CHAINS, 200)):
        found = study.coverage_study(0, *design, methods, designs.SLOPE, n=SIZES, runs=runs)
        for method in methods:
            for index, row in enumerate(found[found.method == method].itertuples()):
                coverage, width = (
                    figures[method][index] if method in figures else None
                    for figures in (PAPER_COVERAGE, PAPER_WIDTH)
                )
                ours = designs.with_error(row.coverage, row.coverage_se)
                rows.append((method, row.n, ours, coverage, row.width, width))
    columns = ["Method", "n", "Coverage", "Paper's coverage", "Width", "Paper's width"]
    return pd.DataFrame(rows, columns=columns)
