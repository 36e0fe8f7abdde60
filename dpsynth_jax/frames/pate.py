"""PATE, on DataFrames."""

from typing import Any, Unpack

import numpy as np
from jaxtyping import Array

from dpsynth_jax.frames.intake import Intake, TableLike
from dpsynth_jax.frames.release import Common, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth import pate
from dpsynth_jax.synth.pate.ballots import check_columns
from dpsynth_jax.synth.pate.model import check_options
from dpsynth_jax.table import Schema, Table
from dpsynth_jax.table.streaming import driven


class PateResult(Synthesis):
    method = "pate"
    sample_table = staticmethod(pate.sample)

    @property
    def n_teachers(self) -> int:
        return int(np.asarray(self.model.n_teachers))


def dp_pate_synth(
    data: TableLike,
    n_synth: int | None = None,
    epsilon: float = 1,
    n_teachers: int | None = None,
    *,
    delta: float = 1e-6,
    **common: Unpack[Common],
) -> PateResult:
    """Synthesize from the noisy votes of teachers that are fitted on disjoint parts of the rows."""
    check_options("student", n_teachers)

    def check(intake: Intake) -> None:
        check_columns(len(intake.columns))

    def fit(key: Array, table: Table, cost: Cost, neighbours: Neighbours, _: Schema) -> Any:
        spend = driven(pate.spend, table, neighbours, "neighbours", "room")
        return spend(key, table, cost, neighbours, n_teachers)

    return release(PateResult, fit, data, n_synth, epsilon, delta, check=check, **common)
