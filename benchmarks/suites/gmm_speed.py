"""The Gaussian mixture, fit and sample, beside scikit-learn's 20 iterations without privacy."""

import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.gmm_cases import Case
from benchmarks.harness import device_kind, time_call

CASES = {
    "10,000": Case(10**4),
    "1,000,000": Case(10**6),
    "1,000,000, overlapping": Case(10**6, separation=0.5),
}
DEVICE_ROWS = 10**8


def front_door(case: Case) -> Callable[[], Any]:
    from dpsynth_jax import dp_gmm_synth

    frame, _, schema = case.draw(0)
    return lambda: dp_gmm_synth(frame, schema=schema).synthetic_data


def peer(case: Case) -> Callable[[], Any]:
    """With its cheapest start, on an array that is already standardised."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore", ConvergenceWarning)
    frame = case.draw(0)[0]
    rows = np.ascontiguousarray((frame - frame.mean()) / frame.std())
    model = GaussianMixture(
        3, covariance_type="diag", tol=0, max_iter=20, init_params="random_from_data"
    )
    return lambda: model.fit(rows).sample(len(rows))


def on_device(n_rows: int) -> Callable[[], Any]:
    """The array layer, on 8 columns drawn on the device from a fitted mixture."""
    import jax

    from dpsynth_jax import Schema, secure_key
    from dpsynth_jax.synth import gmm

    jax.config.update("jax_enable_x64", True)
    frame, _, schema = Case(columns=8).draw(0)
    source = gmm.fit(jax.random.key(0), Schema(schema or {}).encode(frame))
    table = jax.block_until_ready(gmm.sample(jax.random.key(1), source, n_rows))
    return lambda: jax.block_until_ready(
        gmm.sample(secure_key(), gmm.fit(secure_key(), table), n_rows)
    )


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for name, case in CASES.items():
        ours, theirs = time_call(front_door, case), time_call(peer, case, repeats=1)
        rows.append((name, *dataclasses.astuple(ours), theirs.warm, theirs.warm / ours.warm))
    if device_kind() != "cpu":
        timing = time_call(on_device, DEVICE_ROWS)
        rows.append((f"{DEVICE_ROWS:,} by 8, array layer", *dataclasses.astuple(timing)))
    columns = "Rows", "Cold s", "Warm s", "Peak MB", "scikit-learn s", "Speed-up"
    return pd.DataFrame(rows, columns=columns)
