"""The array layer's copula, fit and sample, on a table that is already on the device."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.harness import device_kind, time_call
from benchmarks.suites.synth_speed import normal_table, peer


def ours(n_rows: int) -> Callable[[], Any]:
    import jax

    from dpsynth_jax import Schema, secure_key
    from dpsynth_jax.synth import copula

    jax.config.update("jax_enable_x64", True)
    frame, schema = normal_table(1)
    normal = jax.random.normal(jax.random.key(0), (8, n_rows), "float32")
    values = normal.at[1:].add(0.5 * normal[0]).astype("float64")
    table = dataclasses.replace(
        Schema(schema).encode(frame), values=values, valid=jax.numpy.ones(n_rows, bool)
    )
    jax.block_until_ready(table)
    return lambda: jax.block_until_ready(
        copula.sample(secure_key(), copula.fit(secure_key(), table), n_rows)
    )


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for n_rows in (10**7, 10**8, 330_000_000) if device_kind() != "cpu" else (10**7,):
        timing, numpy = time_call(ours, n_rows), time_call(peer, "copula", n_rows, repeats=1)
        rows.append(
            {
                "Rows": f"{n_rows:,}",
                "Cold s": timing.cold,
                "Warm s": timing.warm,
                "NumPy s": numpy.warm,
                "Speed-up": numpy.warm / timing.warm,
                "Peak host MB": timing.peak_mb,
            }
        )
    return pd.DataFrame(rows)
