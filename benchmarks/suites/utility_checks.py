"""The utility metrics beside DPSynth's own results, and on two samples of one population.

R's results are read from `reference/r-values` beside the --data folder.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import dpsynth_jax as dp
from benchmarks.scoring import TARGETS, load_table

N_SPLITS, SPLIT_ROWS = 20, 4_000


def differences_from_r(folder: Path) -> Iterator[float]:
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        tables = (pd.read_csv(folder / f"{name}_{side}.csv") for side in ("synth", "orig"))
        utility = dp.evaluate_utility(*tables)
        ours = utility.univariate.set_index("variable").to_dict("index")
        ours |= {group: vars(getattr(utility, group)) for group in ("multivariate", "propensity")}
        for group, fields in (expected | expected["univariate"]).items():
            if group in ours:
                yield from (abs(ours[group][field] / value - 1) for field, value in fields.items())


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for name in TARGETS:
        frame, ratios = load_table(data, name).frame, []
        for seed in range(N_SPLITS):
            some = frame.sample(2 * SPLIT_ROWS, random_state=seed)
            halves = some[:SPLIT_ROWS], some[SPLIT_ROWS:]
            utility = dp.evaluate_utility(*halves, ["propensity", "interactions"])
            pairs = dp.evaluate_marginals(*halves, 2).each
            excess = pairs["distance"].sum() / pairs["chance"].sum()
            ratios.append([utility.propensity.null_ratio, utility.interactions.null_ratio, excess])
        checks = "`null_ratio`", "`null_ratio` with interactions", "2-way `distance` over `chance`"
        for check, each in zip(checks, np.transpose(ratios), strict=True):
            rows.append((f"{check}, {name}", f"{each.mean():.3f} (sd {each.std(ddof=1):.3f})"))
    assert data is not None
    differences = list(differences_from_r(data.resolve().parent / "reference" / "r-values"))
    check = f"Greatest relative difference from DPSynth, over {len(differences)} figures"
    return pd.DataFrame([*rows, (check, f"{np.max(differences):.1e}")], columns=["Check", "Result"])
