"""Experiment C with the real responses: how often each method finds an effect. It needs --data."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import pumba_counties as design
from dpsynth_jax import study
from dpsynth_jax.precision import with_x64

RUNS = 100
SHOWN = ["unemployed", "uninsured", "cost_burdened"]


def compare(counties: design.Counties) -> pd.DataFrame:
    own = np.asarray(counties.ordinary_fit(counties.counts).mean)
    grid = {"n": len(counties.counts), "epsilon": 0.25, "runs": RUNS, "parameters": design.NAMES}
    found = study.coverage_study(
        0, lambda key, n: counties.counts, counties.release, counties.methods, own, **grid
    )
    estimates = found.bias + np.tile(own, len(counties.methods))
    found["cell"] = [f"{b:.2f} ({p:.0%})" for b, p in zip(estimates, found.power, strict=True)]
    table = found.pivot(index="method", columns="parameter", values="cell")
    return table.loc[list(counties.methods), SHOWN].rename_axis("Method").reset_index()


@with_x64
def run(data: Path | None) -> pd.DataFrame:
    tables = {
        label: compare(design.Counties(data, least))
        for label, least in (("All", 0), ("300 people or more", 300))
    }
    return pd.concat(tables, names=["Counties"]).reset_index(0)
