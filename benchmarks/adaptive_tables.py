"""Tables for the adaptive synthesizer's suites, besides the real ones."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from benchmarks.scoring import RealTable
from dpsynth_jax.evaluate.ordered import Binning
from dpsynth_jax.precision import with_x64

DELTA, NEIGHBOURS = 1e-9, "add_remove"


def categorical(n_levels: int) -> dict[str, Any]:
    return {"type": "categorical", "categories": [str(level) for level in range(n_levels)]}


@with_x64
def prebinned(table: RealTable) -> RealTable:
    """Each number replaced, without privacy, by the bin in which it is scored, as a bare label."""
    frame, schema = table.frame.copy(), dict(table.schema)
    for name, column in table.schema.items():
        if column["type"] != "categorical":
            values = jnp.asarray(frame[name].to_numpy(float))
            cells = Binning.of(jnp.sort(values), len(values)).cells(values)
            bins, codes = np.unique(cells, return_inverse=True)
            frame[name], schema[name] = codes.astype(str), categorical(len(bins))
    return dataclasses.replace(table, frame=frame, schema=schema)


def wide_table(n_columns: int, n_rows: int = 100_000) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A chain of dependent columns: one with 300 levels, then numbers and 8 levels in turn."""
    rng, latent = np.random.default_rng(0), np.zeros(n_rows)
    columns, schema = {}, {}
    for index in range(n_columns):
        latent, name = 0.8 * latent + 0.6 * rng.normal(size=n_rows), f"x{index}"
        if index % 2:
            columns[name] = latent.round(2)
            schema[name] = {"type": "real", "lower": -5, "upper": 5}
        else:
            n_levels = 8 if index else 300
            levels = (n_levels / (1 + np.exp(-2 * latent))).astype(int)
            columns[name] = pd.Categorical.from_codes(levels, categorical(n_levels)["categories"])
            schema[name] = categorical(n_levels)
    return pd.DataFrame(columns), schema
