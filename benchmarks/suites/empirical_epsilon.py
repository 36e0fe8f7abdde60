"""Attack each synthesizer at epsilon 1, and measure the attack's power against half the noise.

AUDIT_RUNS in the environment replaces the default number of runs at epsilon 1.
"""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dpsynth_jax as dp
from dpsynth_jax.frames.epsilon_audit import HEAVY, EpsilonAudit
from dpsynth_jax.frames.methods import METHODS
from dpsynth_jax.privacy import Cost, Neighbours, epsilon_for, measure

# Few runs cannot see a leak as faint as epsilon 1's, so the slow methods are audited here too.
LOUD_EPSILON, LOUD_RUNS, FAULTY_RUNS = 10, 800, 40_000


def bare_laplace(key: Any, count: Any) -> Any:
    return measure(key, count, Neighbours.REPLACE.single_count, Cost(1.0, pure=True)).value


def bare_gaussian(key: Any, count: Any) -> Any:
    return measure(key, count, Neighbours.REPLACE.single_count, Cost(0.0243)).value


def with_half_the_noise(honest: EpsilonAudit) -> EpsilonAudit:
    """The synthesizer spends twice the epsilon, or four times the rho, under the same claim."""
    spent = 2 * honest.epsilon if honest.rho is None else epsilon_for(4 * honest.rho, honest.delta)
    runs = min(honest.runs, FAULTY_RUNS)
    found = dp.audit_epsilon(honest.mechanism, epsilon=float(spent), runs=runs, key=1)
    return dataclasses.replace(found, epsilon=honest.epsilon, rho=honest.rho)


def as_row(audit: EpsilonAudit, noise: str = "as claimed") -> dict[str, Any]:
    print(audit, file=sys.stderr, flush=True)
    is_zcdp = audit.mu is not None
    return {
        "Mechanism": audit.mechanism.replace("_", " "),
        "Noise": noise,
        "Runs": f"{audit.runs:,}",
        "Claimed epsilon": audit.epsilon,
        "epsilon ≥": audit.epsilon_lower,
        "sqrt(2 rho)": audit.mu,
        "mu ≥": audit.mu_lower if is_zcdp else None,
        "mu estimate": audit.mu_estimate if is_zcdp else None,
        "Refuted": "yes" if audit.violated else "no",
    }


def run(data: Path | None) -> pd.DataFrame:
    runs = int(os.environ["AUDIT_RUNS"]) if "AUDIT_RUNS" in os.environ else None
    counts = np.array([0]), np.array([1])
    rows = [
        as_row(dp.audit_epsilon(bare_laplace, *counts, delta=0, runs=runs, key=0)),
        as_row(dp.audit_epsilon(bare_gaussian, *counts, rho=0.0243, runs=runs, key=0)),
    ]
    for method in sorted(METHODS, key=HEAVY.__contains__):
        audit = dp.audit_epsilon(method, runs=runs, key=0)
        rows.append(as_row(audit))
        if method in HEAVY:
            audit = dp.audit_epsilon(method, epsilon=LOUD_EPSILON, runs=LOUD_RUNS, key=0)
            rows.append(as_row(audit))
        rows.append(as_row(with_half_the_noise(audit), "half"))
    return pd.DataFrame(rows)
