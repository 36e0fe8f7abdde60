"""Marginals and the copula on the real tables: epsilon 1, default settings, median of 5 seeds."""

import warnings
from pathlib import Path

import pandas as pd

from benchmarks.scoring import TARGETS, load_table
from dpsynth_jax import ReleaseWarning, dp_synthesize

SEEDS = range(5)


def run(data: Path | None) -> pd.DataFrame:
    warnings.simplefilter("ignore", ReleaseWarning)
    rows = []
    for name in TARGETS:
        table = load_table(data, name)
        # Without a schema, the table arrives as the command line reads it: all text.
        text = pd.read_csv(table.path, dtype="str", keep_default_na=False, na_values=[""])
        for method, schema in (
            ("marginals", table.schema),
            ("copula", table.schema),
            ("copula", None),
        ):
            frame = table.frame if schema else text
            options = {"schema": schema, "utility_eval": False, "risk_audit": False}
            releases = (dp_synthesize(frame, method, key=seed, **options) for seed in SEEDS)
            scores = pd.DataFrame(table.score(release.synthetic_data) for release in releases)
            label = method + ("" if schema else ", no schema")
            rows.append({"Table": name, "Method": label, **scores.median()})
    return pd.DataFrame(rows)
