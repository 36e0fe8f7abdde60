"""The results of the utility metrics."""

import dataclasses
import html
import json
import re
from typing import Any, ClassVar

import pandas as pd

CONFIDENTIAL = "Confidential: computed from the real rows, without privacy."
SHOWN_ROWS = 30


def printable(text: str) -> str:
    """Without the control characters by which a column's name could command a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def plain(value: Any) -> Any:
    """A result as JSON's types. What is not a finite number becomes None."""
    if isinstance(value, pd.DataFrame):
        orient = "records" if isinstance(value.index, pd.RangeIndex) else "index"
        return json.loads(value.to_json(orient=orient, double_precision=15))  # type: ignore[call-overload]
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    return list(value) if isinstance(value, tuple) else value


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scores:
    """`only_synth` and `only_orig` name the columns that one table lacks; they are left out."""

    title: ClassVar[str]
    only_synth: tuple[str, ...] = ()
    only_orig: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return plain(self)

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        """Titled tables to print."""
        shown = {
            name: f"{value:.4g}" if isinstance(value, float) else str(value)
            for name, value in vars(self).items()
            if isinstance(value, float | int | str) and value == value
        }
        return [(self.title, pd.DataFrame({"": shown}))]

    def notes(self) -> list[str]:
        sides = {"synthetic": self.only_synth, "original": self.only_orig}
        return [
            f"Only in the {side} table, so not compared: {', '.join(names)}."
            for side, names in sides.items()
            if names
        ]

    def _render(self, as_html: bool) -> list[str]:
        parts = []
        for title, table in self.sections():
            is_list = list(table) == [""]
            style: dict[str, Any] = {"header": not is_list, "index": is_list, "na_rep": ""}
            style |= {"float_format": "{:.4g}".format, "max_rows": SHOWN_ROWS}
            parts.append(
                f"<p><b>{title}</b></p>{table.to_html(**style)}"
                if as_html
                else f"{title}\n{table.to_string(**style)}"
            )
        notes = [*self.notes(), CONFIDENTIAL]
        return parts + ([f"<p>{html.escape(n)}</p>" for n in notes] if as_html else notes)

    def __repr__(self) -> str:
        return printable("\n\n".join(self._render(as_html=False)))

    def _repr_html_(self) -> str:
        return "".join(self._render(as_html=True))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MarginalScores(Scores):
    """`tv1` is the mean total variation of single columns, and `floor1` that of a resample.

    `each` has a row for each marginal, with `chance`, the mean distance of two samples of one
    population. A way that was not measured is NaN.
    """

    title = "Marginals (total variation, beside a resample of the real rows)"
    tv1: float
    tv2: float
    tv3: float
    floor1: float
    floor2: float
    floor3: float
    each: pd.DataFrame

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        means = self.each.groupby("way", as_index=False).agg(
            marginals=("distance", "size"), distance=("distance", "mean"), floor=("floor", "mean")
        )
        return [(self.title, means)]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MultivariateScores(Scores):
    """The fields of `evaluate.Multivariate`, with the association matrices as DataFrames."""

    title = "Multivariate"
    correlation_distance: float
    mutual_information_orig: float
    mutual_information_synth: float
    mi_relative_error: float
    association_error: float
    association_synth: pd.DataFrame
    association_orig: pd.DataFrame


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PropensityScores(Scores):
    """The fields of `evaluate.Propensity`."""

    title = "Propensity"
    model: str
    pMSE: float
    ratio: float
    c: float
    null_ratio: float
    degrees_of_freedom: int


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DownstreamScores(Scores):
    """The fields of `evaluate.Downstream`. `task` is "regression" or "classification"."""

    title = "Downstream"
    target_var: str
    task: str
    tested_on: str
    RMSE_synthetic_training: float
    RMSE_original_training: float
    utility_ratio: float
    accuracy_synthetic_training: float
    accuracy_original_training: float
    AUC_synthetic_training: float
    AUC_original_training: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Utility(Scores):
    """The metrics that were asked for; the rest are None.

    `interactions` is the propensity score with squares and interactions. `remarks` say which
    metrics read only a sample of the rows, or did not run.
    """

    univariate: pd.DataFrame | None = None
    marginals: MarginalScores | None = None
    multivariate: MultivariateScores | None = None
    propensity: PropensityScores | None = None
    interactions: PropensityScores | None = None
    downstream: DownstreamScores | None = None
    remarks: tuple[str, ...] = ()

    def sections(self) -> list[tuple[str, pd.DataFrame]]:
        first = [] if self.univariate is None else [("Univariate", self.univariate)]
        parts = [part for part in vars(self).values() if isinstance(part, Scores)]
        return first + [section for part in parts for section in part.sections()]

    def notes(self) -> list[str]:
        return [*super().notes(), *self.remarks]
