"""The adaptive synthesizer on the real tables: default settings, median of 3 seeds."""

from pathlib import Path

import pandas as pd

from benchmarks.adaptive_tables import DELTA, NEIGHBOURS, prebinned
from benchmarks.scoring import RealTable, load_table
from dpsynth_jax import dp_adaptive_synth

SEEDS = range(3)


def median_scores(table: RealTable, epsilon: float, predicted: str | None, **options: str) -> dict:
    options |= {"neighbours": NEIGHBOURS}
    releases = (
        dp_adaptive_synth(
            table.frame, None, epsilon, DELTA, schema=table.schema, key=seed, **options
        )
        for seed in SEEDS
    )
    return dict(pd.DataFrame(table.score(r.synthetic_data, predicted) for r in releases).median())


def run(data: Path | None) -> pd.DataFrame:
    adult, acs = load_table(data, "adult"), load_table(data, "acs_national2019")
    cases = [
        *(("Adult", adult, epsilon, "income", {}) for epsilon in (0.1, 1, 10)),
        ('Adult, `target="income"`', adult, 1, "income", {"target": "income"}),
        ("Adult, pre-binned", prebinned(adult), 1, "income", {}),
        *(("ACS", acs, epsilon, None, {}) for epsilon in (0.1, 1, 10)),
    ]
    return pd.DataFrame(
        {"Table": name, "Epsilon": epsilon, **median_scores(table, epsilon, predicted, **options)}
        for name, table, epsilon, predicted, options in cases
    )
