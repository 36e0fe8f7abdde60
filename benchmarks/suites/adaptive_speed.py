"""The adaptive synthesizer on Adult: the front door, one fit, and a batch of releases."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.adaptive_tables import DELTA, NEIGHBOURS
from benchmarks.harness import device_kind, time_call, time_command
from benchmarks.scoring import load_table


def front_door(data: Path) -> Callable[[], Any]:
    from dpsynth_jax import dp_adaptive_synth

    adult = load_table(data, "adult")
    options = {"delta": DELTA, "schema": adult.schema, "neighbours": NEIGHBOURS}
    return lambda: dp_adaptive_synth(adult.frame, **options).synthetic_data


def fits(data: Path, batch: int | None) -> Callable[[], Any]:
    import jax

    from dpsynth_jax import Schema, secure_key
    from dpsynth_jax.synth import adaptive

    jax.config.update("jax_enable_x64", True)
    adult = load_table(data, "adult")
    table = Schema(adult.schema).encode(adult.frame)

    def fit(key: jax.Array, table: Any) -> adaptive.Adaptive:
        return adaptive.fit(key, table, 1.0, DELTA, neighbours=NEIGHBOURS)

    if batch is None:
        return lambda: jax.block_until_ready(fit(secure_key(), table))
    many, keys = jax.jit(jax.vmap(fit, (0, None))), jax.random.split(jax.random.key(0), batch)
    return lambda: jax.block_until_ready(many(keys, table))


def run(data: Path | None) -> pd.DataFrame:
    if data is None:
        sys.exit("The speed of the adaptive method needs --data, the folder with adult.csv.")
    imports = time_command([sys.executable, "-c", "import jax, pandas"], repeats=2).cold
    batch = 2 if device_kind() == "cpu" else 100
    timings = {
        "`dp_adaptive_synth`": time_call(front_door, data),
        "`adaptive.fit`": time_call(fits, data, None),
        f"{batch} fits by `vmap`": time_call(fits, data, batch, repeats=1),
    }
    return pd.DataFrame(
        {
            "Case": case,
            "Cold s": timing.cold,
            "Warm s": timing.warm,
            "Warm / importing JAX and pandas": timing.warm / imports,
            "Peak MB": timing.peak_mb,
        }
        for case, timing in timings.items()
    )
