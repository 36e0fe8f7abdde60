"""Marginals and the copula at the front door, beside vectorised NumPy."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks import numpy_synth
from benchmarks.harness import time_call
from benchmarks.speed_tables import SHAPES, Shape


def ours(method: str, shape: Shape, declared: bool) -> Callable[[], Any]:
    import warnings

    import dpsynth_jax as dp

    warnings.simplefilter("ignore", dp.ReleaseWarning)
    (frame, schema), synthesize = shape.draw(), getattr(dp, f"dp_{method}_synth")
    return lambda: synthesize(frame, schema=schema if declared else None).synthetic_data


def peer(method: str, shape: Shape) -> Callable[[], Any]:
    frame, schema = shape.draw()
    return lambda: numpy_synth.on_frame(numpy_synth.METHODS[method], frame, schema)


def run(data: Path | None) -> pd.DataFrame:
    rows = []
    for method in numpy_synth.METHODS:
        for shape in SHAPES:
            numpy = time_call(peer, method, shape)
            declared, bare = (time_call(ours, method, shape, each) for each in (True, False))
            figures = {
                "Cold s": declared.cold,
                "Warm s": declared.warm,
                "NumPy s": numpy.warm,
                "Speed-up": numpy.warm / declared.warm,
                "Without a schema": numpy.warm / bare.warm,
            }
            rows.append({"Method": method} | shape.described | figures)
    return pd.DataFrame(rows)
