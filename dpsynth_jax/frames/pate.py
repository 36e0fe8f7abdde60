"""PATE, on DataFrames."""

from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsynth_jax.compiling import for_size
from dpsynth_jax.frames.release import Common, public_cells, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth import pate
from dpsynth_jax.synth.pate.ballots import check_columns
from dpsynth_jax.synth.pate.model import check_options
from dpsynth_jax.table import Column, Schema, Table


class PateResult(Synthesis):
    method = "pate"
    sample_table = staticmethod(pate.sample)

    @property
    def n_teachers(self) -> int:
        return int(np.asarray(self.model.n_teachers))


def dp_pate_synth(
    data: pd.DataFrame,
    n_synth: int | None = None,
    epsilon: float = 1,
    n_teachers: int | None = None,
    *,
    delta: float = 1e-6,
    **common: Unpack[Common],
) -> PateResult:
    """Synthesize from the noisy votes of teachers that are fitted on disjoint parts of the rows."""
    check_options("student", n_teachers)

    def check(declared: dict[str, Column]) -> None:
        check_columns(len(declared))

    def fit(key: Array, table: Table, cost: Cost, neighbours: Neighbours, _: Schema) -> Any:
        spend = for_size(pate.spend, public_cells(table, neighbours), "neighbours", "room")
        return spend(key, table, cost, neighbours, n_teachers)

    return release(PateResult, fit, data, n_synth, epsilon, delta, check=check, **common)
