"""PATE, on DataFrames."""

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any, Unpack

import jax
import numpy as np
from jaxtyping import Array

from dpsynth_jax.errors import InputError, ReleaseWarning
from dpsynth_jax.frames.intake import Intake, TableLike
from dpsynth_jax.frames.release import Common, release
from dpsynth_jax.frames.result import Synthesis, SyntheticRows
from dpsynth_jax.privacy import Cost, KeyLike, Neighbours, total_cost
from dpsynth_jax.synth import pate
from dpsynth_jax.synth.pate.ballots import check_columns
from dpsynth_jax.synth.pate.budget import LEAST_SDS, check_options, check_records
from dpsynth_jax.synth.pate.model import NO_MORE_RECORDS, RECORD_VOTES, STUDENT_VOTES
from dpsynth_jax.table import Schema, Table
from dpsynth_jax.table.rows import padded_size
from dpsynth_jax.table.streaming import driven


class PateResult(Synthesis):
    method = "pate"
    sample_table = staticmethod(pate.sample)

    def _blocks(self, rows: SyntheticRows, finish: Any) -> Iterator:
        """A student's rows, or the records that were voted on."""
        if self.model.records is not None:
            voted = np.asarray(self.model.records.values)[:, : rows.count]
            rows = dataclasses.replace(rows, values=voted)
        return super()._blocks(rows, finish)

    def _fresh(self, n: int, key: KeyLike) -> SyntheticRows:
        if self.model.records is not None:
            raise InputError(NO_MORE_RECORDS)
        return super()._fresh(n, key)

    @property
    def mode(self) -> str:
        return "student" if self.model.records is None else "per_record"

    @property
    def n_teachers(self) -> int:
        return int(np.asarray(self.model.n_teachers))

    @property
    def rho_per_record(self) -> float:
        """What the votes on each record cost, in zCDP. A student's rows cost nothing."""
        if self.model.records is None:
            return 0.0
        spent, voted = jax.device_get((self.model.spending[RECORD_VOTES], self.model.records.valid))
        return float(spent.cost.rho / voted.sum())

    @property
    def parents(self) -> dict[Any, tuple]:
        """The columns in the order in which they are drawn, each with those that it depends on."""
        ballots, labels = jax.device_get(self.model.ballots), self.column_labels
        return {
            labels[columns[0]]: tuple(labels[columns[1:][shape[1:] > 1]])
            for columns, shape in zip(ballots.columns, ballots.shape, strict=True)
        }


def _warn_of_noisy_votes(model: pate.Pate) -> None:
    """For what no refusal could foresee, and for a student, who still has each column's shares."""
    step = STUDENT_VOTES if model.records is None else RECORD_VOTES
    spent, n_teachers, voters = jax.device_get(
        (model.spending[step], model.n_teachers, model.expected_voters)
    )
    # If most teachers hold a row, it is their number that limits the votes.
    sd, is_held_back = spent.scale.mean(), voters > n_teachers / 2
    if spent.cost.amount.any() and voters < LEAST_SDS * sd and (is_held_back or model.records):
        remedy = "Leave n_teachers as None." if is_held_back else 'Use mode="student".'
        message = (
            f"About {voters:,.0f} teachers voted against noise of sd {sd:,.1f}, so the rows keep "
            f"little or no dependence between columns. {remedy}"
        )
        warnings.warn(message, ReleaseWarning, stacklevel=3)


def dp_pate_synth(
    data: TableLike,
    n_synth: int | None = None,
    epsilon: float = 1,
    n_teachers: int | None = None,
    *,
    delta: float = 1e-6,
    mode: str = "student",
    **common: Unpack[Common],
) -> PateResult:
    """Synthesize from the noisy votes of teachers that are fitted on disjoint parts of the rows.

    By default a student learns from a fixed number of votes, and gives any number of rows. With
    `mode="per_record"` each row is itself voted on, and the rows share the budget.
    """
    n_teachers = check_options(mode, n_teachers)
    n_records = 0

    def check(intake: Intake) -> None:
        nonlocal n_records
        n_rows, n_columns, relation = intake.n_rows, len(intake.columns), intake.neighbours
        check_columns(n_columns)
        if mode == "per_record" and intake.roles.by is not None:
            raise InputError('by= needs a model to draw from; use mode="student".')
        awaits_count = n_rows is None and not relation.hides_row_count
        if mode == "per_record" and not awaits_count:
            cost = total_cost(epsilon, delta, common.get("rho"))
            n_records = check_records(n_synth, n_rows, n_columns, n_teachers, cost, relation)

    def fit(key: Array, table: Table, cost: Cost, neighbours: Neighbours, _: Schema) -> Any:
        spend = driven(pate.spend, table, neighbours, "neighbours", "room")
        if mode == "student":
            return spend(key, table, cost, neighbours, n_teachers)
        return spend(key, table, cost, neighbours, n_teachers, n_records, padded_size(n_records))

    result = release(PateResult, fit, data, n_synth, epsilon, delta, check=check, **common)
    _warn_of_noisy_votes(result.model)
    return result
