"""Intervals for counts, shares and contrasts, from a release's raw measurements.

One table answers each question, and it is chosen so that its noise is still plain and additive.
Noise steers what later rounds measure, so pooling a table with later ones, or preferring those,
would bias it. The earliest table that can answer was chosen before its noise was drawn.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal

import jax
import numpy as np
from jax.tree_util import Partial

from dpsynth_jax import pumba
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames import estimands
from dpsynth_jax.frames.inference.result import N_DRAWS, Inference, analysis_key
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.privacy import KeyLike
from dpsynth_jax.pumba.checks import require_choice
from dpsynth_jax.synth.columns import MISSING, Columns
from dpsynth_jax.table.conditions import Condition, ValueSet, read_condition
from dpsynth_jax.table.decoding import decode, natural_storage
from dpsynth_jax.table.domain import FEW_VALUES
from dpsynth_jax.table.pieces import Pieces

Units = Literal["share", "count"]
Contrast = Literal["difference", "ratio", "odds_ratio"]
Sets = dict[int, ValueSet]


@dataclasses.dataclass(frozen=True)
class Axis:
    """One column of a table: the leaves that begin at `starts`, and the place of each."""

    column: int
    starts: np.ndarray
    place: np.ndarray


@dataclasses.dataclass(frozen=True)
class RawTable:
    """Exact counts plus noise. Round -1 is the column stage, and 0 holds the fixed tables."""

    round: int
    axes: tuple[Axis, ...]
    counts: np.ndarray
    noise: pumba.Noise

    @property
    def scale(self) -> float:
        return float(jax.tree.leaves(self.noise)[0])

    @property
    def variance(self) -> float:
        return self.scale**2 * (2 if isinstance(self.noise, pumba.Laplace) else 1)

    def labels(self, result: Synthesis) -> tuple:
        return tuple(result.column_labels[[axis.column for axis in self.axes]])


def _binned_axis(model: Any, column: int, view: int) -> Axis:
    place = model.bins.groups[view, model.bins.of_leaf[column]]
    if not model.columns.domain.shapes[column].nullable:
        place[MISSING] = place[1]
    return Axis(column, model.columns.starts[column], place)


def raw_tables(model: Any) -> Iterator[RawTable]:
    """The measurements of a model that is on the host, earliest first."""
    columns: Columns = model.columns
    noise = pumba.noise_of(columns.first_counts)
    for index, starts in enumerate(np.asarray(columns.first_starts)):
        counts = np.asarray(columns.first_counts.value)[
            index, : 1 + np.count_nonzero(np.diff(starts))
        ]
        yield RawTable(-1, (Axis(index, starts, np.arange(len(starts))),), counts, noise[index, 0])
    for name in ("required", "selected"):
        if (measured := getattr(model, name, None)) is None:
            continue
        tables, noise = measured.tables, pumba.noise_of(measured.counts)
        for *place, _ in np.argwhere(measured.counts.cost.amount > 0):
            is_axis = tables.columns[*place] >= 0
            views = zip(tables.columns[*place][is_axis], tables.views[*place][is_axis], strict=True)
            axes = tuple(_binned_axis(model, column, view) for column, view in views)
            shape = tables.shape[*place][is_axis]
            counts = measured.counts.value[*place][: math.prod(shape)].reshape(shape)
            yield RawTable(int(sum(place[:-1])), axes, counts, noise[*place, 0])


def _places(axis: Axis, size: int, wanted: ValueSet, columns: Columns) -> np.ndarray | None:
    """Which places on the axis lie in the set; None if the set cuts through one."""
    lattice = jax.tree.map(lambda field: field[axis.column, 0], columns.lattice)
    pieces = Pieces.cut(lattice, axis.starts, [wanted])
    inside, place = pieces.inside(wanted), axis.place[pieces.leaves(axis.starts)]
    if not columns.domain.shapes[axis.column].nullable:
        inside[MISSING] = inside[1]  # Such cells count as the column's first value.
    some_in, some_out = (np.bincount(place, side, size) > 0 for side in (inside, ~inside))
    return None if (some_in & some_out).any() else some_in


def _cells(table: RawTable, sets: Sets, columns: Columns) -> np.ndarray | None:
    """Which of the table's cells meet the condition; None if the table cannot tell."""
    if not sets.keys() <= {axis.column for axis in table.axes}:
        return None
    mask = np.ones(table.counts.shape, bool)
    for index, axis in enumerate(table.axes):
        if axis.column in sets:
            places = _places(axis, mask.shape[index], sets[axis.column], columns)
            if places is None:
                return None
            np.moveaxis(mask, index, -1)[..., ~places] = False
    return mask


def _answering(model: Any, conditions: list[Sets]) -> tuple[RawTable, list[np.ndarray]] | None:
    """The least noisy of the earliest tables that can answer, and the conditions' cells in it."""
    found: list[tuple[float, RawTable, list]] = []
    for table in raw_tables(model):
        # Round 0 is measured whatever the column stage's noise was, so those two compete.
        if found and table.round > max(found[0][1].round, 0):
            break
        masks: list = [_cells(table, sets, model.columns) for sets in conditions]
        if all(mask is not None for mask in masks):
            found.append((np.sum(masks[0] & masks[1]) * table.variance, table, masks))
    return min(found, key=lambda each: each[0])[1:] if found else None


def _independent_row_count(model: Any, table: RawTable) -> tuple[float | None, float]:
    """The number of rows by the other first-level counts, and its variance; None if it is vague."""
    firsts = itertools.takewhile(lambda other: other.round < 0, raw_tables(model))
    others = [o for o in firsts if table.round >= 0 or o.axes[0].column != table.axes[0].column]
    precision = np.array([1 / (other.counts.size * other.variance) for other in others])
    if not others:
        return None, math.inf
    n_rows = np.average([other.counts.sum() for other in others], weights=precision)
    return (float(n_rows) if n_rows * np.sqrt(precision.sum()) > 10 else None), 1 / precision.sum()


def _unanswerable(result: Synthesis, model: Any, conditions: list[Sets]) -> InputError:
    involved = sorted({column for sets in conditions for column in sets})
    labels = tuple(result.column_labels[involved])
    message = f"No measurement in this release answers that question about {labels}"
    if len(involved) > 3:
        return InputError(f"{message}: tables have at most 3 columns, so join some into one first.")
    remedy = f"dp_adaptive_synth(..., workload=[Marginal({labels}, required=True)])"
    for column in involved:
        described = list(result.schema.values())[column]
        lattice = jax.tree.map(lambda field, c=column: field[c, 0], model.columns.lattice)
        if (
            not model.columns.domain.shapes[column].labelled
            and lattice.last - lattice.first >= FEW_VALUES
        ):
            # Such a column is only ever measured in bins that follow the data.
            edges = _edges(model, column, conditions, lattice)
            starts = decode(lattice.value(edges), described, natural_storage(described))
            near = f" (bins start at {', '.join(map(str, starts))})" if len(edges) else ""
            return InputError(
                f"{message}. {result.column_labels[column]!r} is measured in bins{near}; add a "
                f"yes/no column for the condition on it, and use that in {remedy}."
            )
    return InputError(f"{message}. This would: {remedy}.")


def _edges(model: Any, column: int, conditions: list[Sets], lattice: Any) -> np.ndarray:
    """The first-level edges around the conditions' limits, if one column is all that they name."""
    if any(sets.keys() - {column} for sets in conditions):
        return np.zeros(0, int)
    starts = np.unique(model.columns.first_starts[column])[:-1]
    limits = np.ravel([i for sets in conditions if sets for i in sets[column].intervals])
    above = np.searchsorted(lattice.value(starts), limits[np.isfinite(limits)], side="right")
    return starts[np.unique(np.append(above - 1, above).clip(0, len(starts) - 1))]


def infer(
    result: Synthesis,
    event: Condition,
    given: Condition | None = None,
    versus: Condition | None = None,
    *,
    units: Units = "share",
    contrast: Contrast = "difference",
    target: pumba.posterior.Target = "population",
    n_draws: int = N_DRAWS,
    key: KeyLike = None,
) -> Inference:
    require_choice("units", units, Units)
    require_choice("contrast", contrast, Contrast)
    if versus is not None and (not given or (units == "count" and contrast == "odds_ratio")):
        raise InputError("versus needs given to compare with, and an odds ratio needs shares.")
    model = jax.device_get(result.model)
    asked = [event, given or {}, *([] if versus is None else [versus])]
    conditions = [read_condition(condition, result.schema) for condition in asked]
    if not (answer := _answering(model, conditions)):
        raise _unanswerable(result, model, conditions)
    table, masks = answer
    if not all(mask.any() for mask in masks):
        raise InputError("No value in the columns' domains meets that condition.")

    # Cells that the question cannot tell apart are summed before imputing.
    patterns, kind = np.unique(np.reshape(masks, (len(masks), -1)), axis=1, return_inverse=True)
    counts, terms = np.bincount(kind.ravel(), table.counts.ravel()), np.bincount(kind.ravel())
    n_rows: Any = model.columns.n_rows
    if result.privacy_report.hides_row_count:
        n_rows, variance = _independent_row_count(model, table)
        if n_rows is not None:
            # A last cell, in no condition, takes up the error of that count.
            counts, terms = np.append(counts, 0), np.append(terms, variance / table.variance)
            patterns = np.pad(patterns, ((0, 0), (0, 1)))
    size = estimands.share if units == "share" else estimands.count
    estimand = Partial(size, patterns[0], patterns[1])
    name = f"{units.title()} with {estimands.describe(event)}"
    name += f" | {estimands.describe(given)}" if given else ""
    if versus is not None:
        compare = getattr(estimands, contrast)
        estimand = Partial(compare, estimand, Partial(size, patterns[0], patterns[2]))
        name += f", {contrast.replace('_', ' ')} against {estimands.describe(versus)}"
    posterior = pumba.infer_table(
        analysis_key(key),
        counts,
        n_rows,
        table.noise.summed(terms),
        estimand,
        n_draws,
        units="counts",
        target=target,
    )
    facts = {
        "Target": f"the {target}'s value",
        "Measured": f"{table.labels(result)}, noise scale {table.scale:.3g}",
    }
    is_ratio = versus is not None and contrast != "difference"
    return Inference.of(posterior, [name], "PUMBA on a synthetic release", facts, null=is_ratio)
