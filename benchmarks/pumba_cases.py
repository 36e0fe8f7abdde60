"""Hard cases for coverage, and the table that reports them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.pumba_designs import with_error
from dpsynth_jax import study


class Case(NamedTuple):
    name: str
    generate: Callable
    release: Callable
    methods: Mapping[str, Callable]
    truth: Any
    n: int
    runs: int = 2000


def report(cases: list[Case]) -> pd.DataFrame:
    """For each case and method, the parameter that is covered least often."""
    rows = []
    for name, *design, n, runs in cases:
        found = study.coverage_study(0, *design, n=n, runs=runs)
        for method, fit in found.groupby("method", sort=False):
            worst = fit.loc[fit.coverage.idxmin()]
            covered = with_error(worst.coverage, worst.coverage_se)
            rows.append((name, f"{n:,}", method, covered, fit.width.median(), fit.failures.max()))
    return pd.DataFrame(rows, columns=["Case", "n", "Method", "Coverage", "Width", "Not finite"])
