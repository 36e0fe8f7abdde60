"""Experiment C with simulated responses, so that the coefficients are known. It needs --data."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from benchmarks import pumba_counties as design
from benchmarks.pumba_designs import with_error
from dpsynth_jax import study
from dpsynth_jax.precision import with_x64
from dpsynth_jax.pumba import variates

RESIDUAL_SD = 0.058
NO_EFFECT = [design.NAMES.index(name) for name in ("unemployed", "uninsured")]
RUNS = {"Non-private": 1000, "Naive": 1000, design.PAPER_FORM: 100, design.DEFAULT: 1000}


@with_x64
def run(data: Path | None) -> pd.DataFrame:
    counties = design.Counties(data)
    predictors = np.vstack([np.ones(len(counties.counts)), counties.values[:-1]])
    truth = np.array(counties.ordinary_fit(counties.counts).mean)
    truth[0] += truth[NO_EFFECT] @ predictors[NO_EFFECT].mean(1)
    truth[NO_EFFECT] = 0

    def generate(key: Array, n: int) -> Array:
        rate = jnp.clip(truth @ predictors + RESIDUAL_SD * variates.normal(key, (n,)), 0, 1)
        owners = jnp.round(rate * counties.counts[:, design.HOUSEHOLDS])
        return counties.counts.at[:, design.OWNERS].set(owners)

    grid = {"n": len(counties.counts), "epsilon": [0.25, 0.05], "parameters": design.NAMES}
    found = (
        pd.concat(
            study.coverage_study(
                0, generate, counties.release, {name: method}, truth, runs=RUNS[name], **grid
            )
            for name, method in counties.methods.items()
        )
        .set_index(["epsilon", "method", "parameter"])
        .sort_index()
    )

    rows = []
    for mu_gdp in grid["epsilon"]:
        for method, runs in RUNS.items():
            fit = found.xs((mu_gdp, method))
            worst, idle = fit.loc[fit.coverage.idxmin()], fit.loc["unemployed"]
            width = (fit.width / found.xs((mu_gdp, "Non-private")).width).median()
            false_effect = with_error(idle.type_1_error, idle.type_1_error_se)
            covered = with_error(worst.coverage, worst.coverage_se)
            rows.append((mu_gdp, method, runs, false_effect, covered, worst.name, width))
    columns = ["mu", "Method", "Runs", "False unemployment effect", "Worst coverage", "Of"]
    return pd.DataFrame(rows, columns=[*columns, "Width / non-private"])
