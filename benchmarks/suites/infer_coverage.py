"""Coverage of `result.infer` over 1,000 adaptive releases, each of a fresh sample, at epsilon 1.

The naive interval treats the synthetic rows as a real sample.
"""

import itertools
import statistics
from pathlib import Path

import numpy as np
import pandas as pd

import dpsynth_jax as dp

RELEASES, ROWS = 1_000, 4_000
LEVELS = {"region": 8, "school": 3, "job": 6, "insured": 2}
SCHEMA = {name: {"type": "categorical", "categories": [*range(n)]} for name, n in LEVELS.items()}
Z = statistics.NormalDist().inv_cdf(0.975)
INSURED = {"insured": 1}
# Only insured by school is required. The other pairs count where the release chose to measure them.
QUESTIONS = {
    "Share of one region": ({"region": 0},),
    "Share of an empty category": ({"job": 5},),
    "Share within a group, required table": (INSURED, {"school": 0}),
    "Difference, required table": (INSURED, {"school": 2}, {"school": 0}),
    "Share within a group, selected table": ({"job": 0}, {"school": 2}),
    "Difference that is truly 0, selected table": (INSURED, {"region": [0, 1]}, {"region": [2, 3]}),
}


def population() -> pd.DataFrame:
    """Every cell with its probability."""
    cells = pd.DataFrame(itertools.product(*map(range, LEVELS.values())), columns=list(LEVELS))
    region, school, job, insured = cells.to_numpy().T
    by_job = np.exp(-abs(job - 2 * (2 - school)) / 1.5) * (job < 5)
    by_job /= pd.Series(by_job).groupby(school).transform("mean")
    chance = 0.6 + 0.15 * school
    weight = 0.8**region * (3 - abs(school - 1)) * by_job * np.where(insured, chance, 1 - chance)
    return cells.assign(weight=weight / weight.sum())


def answer(rows: pd.DataFrame, event: dict, *groups: dict) -> tuple[float, float]:
    """The question's value on weighted rows, and its standard error if each row is a person."""

    def meets(condition: dict) -> np.ndarray:
        tests = [rows[name].isin(np.ravel(wanted)) for name, wanted in condition.items()]
        return np.all([np.ones(len(rows), bool), *tests], axis=0)

    value = variance = 0.0
    for sign, group in zip((1, -1), map(meets, groups or ({},)), strict=False):
        share = rows["weight"][group & meets(event)].sum() / rows["weight"][group].sum()
        value, variance = value + sign * share, variance + share * (1 - share) / group.sum()
    return value, np.sqrt(variance)


def trial(seed: int, neighbours: str, cells: pd.DataFrame) -> list[dict]:
    real = cells.sample(ROWS, replace=True, weights="weight", random_state=seed)[list(LEVELS)]
    workload = [dp.Marginal(("school", "insured"), required=True)]
    options = {"schema": SCHEMA, "neighbours": neighbours, "workload": workload, "key": seed}
    release, found = dp.dp_adaptive_synth(real, **options), []
    for name, question in QUESTIONS.items():
        truths = {"table": real.assign(weight=1), "population": cells}
        naive, error = answer(release.synthetic_data.assign(weight=1), *question)
        row = {"Neighbours": neighbours, "Question": name, "Answered": 1}
        for target, rows in truths.items():
            truth = answer(rows, *question)[0]
            try:
                inference = release.infer(*question, target=target, n_draws=1_000, key=seed)
            except dp.InputError:
                break
            lower, upper = inference.conf_int().to_numpy()[0]
            row[target.title()] = lower <= truth <= upper
            row[f"Naive, {target}"] = abs(naive - truth) <= Z * error
        else:
            found.append(row | {"Width": upper - lower, "Naive width": 2 * Z * error})
    return found


def run(data: Path | None) -> pd.DataFrame:
    cells = population()
    runs = itertools.product(("replace", "add_remove"), range(RELEASES))
    rows = pd.DataFrame(row for relation, seed in runs for row in trial(seed, relation, cells))
    groups = rows.groupby(["Neighbours", "Question"], sort=False)
    return groups.mean().assign(Answered=groups.size()).reset_index()
