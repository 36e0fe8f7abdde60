"""The Gaussian mixture, on DataFrames."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Unpack

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.clip import clip_data
from dpsynth_jax.frames.intake import Intake, TableLike
from dpsynth_jax.frames.release import Common, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import Cost, Neighbours
from dpsynth_jax.synth import gmm
from dpsynth_jax.synth.gmm.options import STATIC, Count, check_options, not_numeric
from dpsynth_jax.table import Column, Schema, Table
from dpsynth_jax.table.conform import conform
from dpsynth_jax.table.encoding import read_frame
from dpsynth_jax.table.streaming import driven

SIDES = "lower", "upper"


@dataclasses.dataclass(frozen=True, eq=False)
class GmmParameters:
    """A row for each component, heaviest first, in the data's units."""

    weights: pd.Series
    centers: pd.DataFrame
    variances: pd.DataFrame
    covariances: np.ndarray

    def __repr__(self) -> str:
        shown = "weights", "centers", "variances"
        return "\n\n".join(f"{name}\n{getattr(self, name).to_string()}" for name in shown)


class GmmResult(Synthesis):
    method = "gmm"
    sample_table = staticmethod(gmm.sample)

    @functools.cached_property
    def parameters(self) -> GmmParameters:
        """They are NaN for a column of which nothing could be learned."""
        model = jax.device_get(self.model)
        used, known = model.weights > 0, np.where(model.columns.domain.flags("labelled"), np.nan, 1)
        index = pd.RangeIndex(used.sum(), name="component")
        return GmmParameters(
            pd.Series(model.weights[used], index, name="weight"),
            pd.DataFrame(model.centers[used] * known, index, self.column_labels),
            pd.DataFrame(model.variances[used] * known, index, self.column_labels),
            model.covariances[used] * np.outer(known, known),
        )

    @property
    def bounds(self) -> dict[str, pd.Series]:
        """Each column's `lower` and `upper` bound, as given or as privately learned."""
        columns, labels = self.schema.values(), self.column_labels
        return {
            side: pd.Series([getattr(column, side) for column in columns], labels, float, side)
            for side in SIDES
        }

    @with_x64
    def log_prob(self, data: pd.DataFrame) -> pd.Series:
        """Each row's log density, with missing cells integrated out.

        It is exact, so on confidential rows it is confidential too.
        """
        cells = read_frame(data)
        if absent := [name for name in self.schema if name not in cells]:
            raise InputError(f"The table lacks the model's column {absent[0]!r}.")
        ordered = data.iloc[:, [list(cells).index(name) for name in self.schema]]
        densities = np.asarray(gmm.log_prob(self.model, self.schema.encode(ordered)))
        return pd.Series(densities[: len(data)], data.index, name="log_prob")


def _check_numeric(columns: Mapping[str, Column]) -> None:
    """An undeclared text column passes until its vote, and one that taught nothing is missing."""
    for name, column in columns.items():
        if column.type not in (None, "integer", "real") and column.categories != ():
            raise not_numeric(name)


def _with_bounds(intake: Intake, bounds: Any) -> dict[str, Column]:
    """`bounds` replace the schema's, where finite. They say nothing about missing cells."""
    columns = intake.columns
    widest = pd.DataFrame(np.outer([-np.inf, np.inf], np.ones(len(columns))), SIDES, intake.labels)
    for name, ends in zip(columns, clip_data(widest, bounds).to_numpy().T, strict=True):
        column = columns[name]
        given = {
            side: getattr(column, side) if end == open_end else float(end)
            for side, end, open_end in zip(SIDES, ends, (-np.inf, np.inf), strict=True)
        }
        parsed = Column.from_dict(name, {"type": column.type or "real"} | given)
        bounded = column.replace(lower=parsed.lower, upper=parsed.upper)
        columns[name] = conform(name, bounded, intake.cells[name].storage)
    return dict(Schema(columns))


def dp_gmm_synth(
    data: TableLike,
    n_synth: int | None = None,
    K: Count = 3,
    epsilon: float = 1,
    delta: float = 1e-6,
    bounds: Any = None,
    max_iter: int = 20,
    *,
    covariance: str = "diagonal",
    **common: Unpack[Common],
) -> GmmResult:
    """Synthesize numeric columns from a mixture of `K` Gaussians, or of as many as "auto" finds.

    `bounds` takes the forms of `clip_data`; what it and the schema omit is learned privately.
    EM makes at most `max_iter` rounds. `covariance="full"` lets a component's columns correlate.
    """

    def check(intake: Intake) -> None:
        check_options(K, covariance, max_iter, len(intake.columns))
        _check_numeric(intake.columns)
        if bounds is not None:
            intake.declared.update(_with_bounds(intake, bounds))

    def fit(key: Array, table: Table, cost: Cost, neighbours: Neighbours, schema: Schema) -> Any:
        _check_numeric(schema)
        table = dataclasses.replace(table, domain=table.domain.loosened())
        spend = driven(gmm.spend, table, neighbours, *STATIC)
        return spend(key, table, cost, neighbours, K, covariance, max_iter)

    return release(GmmResult, fit, data, n_synth, epsilon, delta, check=check, **common)
