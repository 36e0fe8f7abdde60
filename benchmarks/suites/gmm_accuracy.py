"""The Gaussian mixture's held-out log-likelihood, against scikit-learn's fit without privacy."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.gmm_cases import Case, reference_score

SEEDS, TARGET_NATS = 10, 0.2
EIGHT = (0.25, 0.2, 0.15, 0.12, 0.1, 0.08, 0.06, 0.04)
SETTINGS: list[tuple[str, Case, dict]] = [
    ("Standard", Case(), {"epsilon": 0.1}),
    ("Standard", Case(), {}),
    ("Standard", Case(), {"epsilon": 10}),
    ("Bounds at a million sd", Case(bounds=1e6), {}),
    ("No schema", Case(bounds=None), {}),
    ("Overlapping: centres with an sd of 1", Case(separation=1), {}),
    ("Weights 0.9, 0.08, 0.02", Case(weights=(0.9, 0.08, 0.02)), {}),
    ("20% of cells missing", Case(missing=0.2), {}),
    ("2,000 rows", Case(rows=2_000), {}),
    ('Correlated, `covariance="full"`', Case(correlated=True), {"covariance": "full"}),
    ('`K="auto"`', Case(), {"K": "auto"}),
    ('8 components, `K="auto"`', Case(weights=EIGHT), {"K": "auto"}),
]


@functools.cache
def reference(case: Case, seed: int) -> float:
    covariance = "full" if case.correlated else "diagonal"
    return reference_score(*case.draw(seed)[:2], len(case.weights), covariance)


def one_run(case: Case, seed: int, options: dict) -> tuple[float, int, int]:
    """The shortfall in nats a row, the components, and the rounds."""
    from dpsynth_jax import dp_gmm_synth

    train, held_out, schema = case.draw(seed)
    result = dp_gmm_synth(case.with_gaps(train, seed), 0, schema=schema, key=seed, **options)
    rounds = np.count_nonzero(np.asarray(result.model.spending["rounds of EM"].cost.amount))
    peer = reference(dataclasses.replace(case, bounds=None, missing=0.0), seed)
    return peer - result.log_prob(held_out).mean(), len(result.parameters.weights), rounds


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for name, case, options in SETTINGS:
        runs = [one_run(case, seed, options) for seed in range(SEEDS)]
        shortfall, components, rounds = np.transpose(runs)
        rows.append(
            {
                "Case": name,
                "Epsilon": f"{options.get('epsilon', 1):g}",
                "Median shortfall": f"{np.median(shortfall):.4f}",
                "Worst": f"{shortfall.max():.4f}",
                f"Runs within {TARGET_NATS}": int((shortfall < TARGET_NATS).sum()),
                "Components": np.median(components),
                "Rounds": np.median(rounds),
            }
        )
    return pd.DataFrame(rows)
