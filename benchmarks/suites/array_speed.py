"""The array layer's copula, fit and sample, on a table that is already on the device."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import numpy_synth
from benchmarks.harness import device_kind, time_call
from benchmarks.speed_tables import SHAPES, Shape

# On an accelerator only. A table this long is drawn there, from a model of a short one.
DEVICE_SHAPES = Shape("numbers", 10**8, 8), Shape("numbers", 330_000_000, 8)


def ours(shape: Shape) -> Callable[[], Any]:
    import jax

    from dpsynth_jax import Schema, secure_key
    from dpsynth_jax.synth import copula

    jax.config.update("jax_enable_x64", True)
    is_drawn = shape in DEVICE_SHAPES
    frame, schema = (dataclasses.replace(shape, n_rows=50_000) if is_drawn else shape).draw()
    table = Schema(schema).encode(frame)
    if is_drawn:
        table = copula.sample(secure_key(), copula.fit(secure_key(), table), shape.n_rows)
    jax.block_until_ready(table)
    return lambda: jax.block_until_ready(
        copula.sample(secure_key(), copula.fit(secure_key(), table), shape.n_rows)
    )


def peer(shape: Shape) -> Callable[[], Any]:
    frame, schema = shape.draw()
    values = [numpy_synth.encode(frame[name], column) for name, column in schema.items()]
    return lambda: numpy_synth.copula(values, list(schema.values()))


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for shape in [*SHAPES, *(DEVICE_SHAPES if device_kind() != "cpu" else ())]:
        timing = time_call(ours, shape)
        row = shape.described | {"Cold s": timing.cold, "Warm s": timing.warm}
        if shape in SHAPES:
            numpy = time_call(peer, shape).warm
            row |= {"NumPy s": numpy, "Speed-up": numpy / timing.warm}
        rows.append(row)
    return pd.DataFrame(rows)
