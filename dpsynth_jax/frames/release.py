"""What every synthesizer's front door does: check, charge, learn the schema, fit and sample."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array

from dpsynth_jax.compiling import for_size
from dpsynth_jax.errors import InputError, ReleaseWarning, check_count
from dpsynth_jax.frames.result import MAX_ROWS, Synthesis
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import (
    Cost,
    KeyLike,
    Neighbours,
    PrivacyReport,
    as_key,
    is_secure,
    steps_of,
    total_cost,
)
from dpsynth_jax.privacy.accounting import check_delta
from dpsynth_jax.privacy.curator import Curator
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.privacy.ledger import Budget, charged
from dpsynth_jax.synth.columns import MISSING, Columns, check_bins
from dpsynth_jax.table import Column, Schema, Table
from dpsynth_jax.table.discovery.learn import learn, may_need_labels
from dpsynth_jax.table.encoding import read_frame

Result = TypeVar("Result", bound=Synthesis)
SchemaLike = Schema | Mapping[str, Any] | str | os.PathLike | None
# The complete schema comes last, for options that name labels or values.
Fit = Callable[[Array, Table, Cost, Neighbours, Schema], Any]


class Common(TypedDict, total=False):
    """The keywords that all synthesizers share."""

    schema: SchemaLike
    key: KeyLike
    neighbours: str
    budget: Budget | None
    rho: float | None


def public_cells(table: Table, neighbours: Neighbours) -> int:
    """The choice of compiler can show in the last bits, so a private size must not make it."""
    return 0 if neighbours.hides_row_count else table.values.size


def binned_fit(spend: Callable[..., Any], n_bins: int | None) -> Fit:
    """The `Fit` of a method whose only option is `n_bins`, and that needs no exact sizes."""
    check_bins(n_bins)

    def fit(key: Array, table: Table, cost: Cost, neighbours: Neighbours, _: Schema) -> Any:
        table = dataclasses.replace(table, domain=table.domain.loosened())
        compiled = for_size(spend, public_cells(table, neighbours), "neighbours", "n_bins")
        return compiled(key, table, cost, neighbours, n_bins)

    return fit


def _thresholding_delta(columns: dict[str, Column], delta: float, pure: bool) -> float:
    """The part of delta set aside for learning labels. It depends on public facts only."""
    unlabelled = [name for name, column in columns.items() if may_need_labels(column)]
    if unlabelled and delta == 0:
        raise InputError(
            f"Column {unlabelled[0]!r} is not fully declared, and learning categories needs a "
            "delta above 0."
        )
    return 0.0 if not unlabelled else delta if pure else delta / 2


def _settle_missing(schema: Schema, declared: dict[str, Column], fitted: Columns) -> Schema:
    """Close the open nullabilities, and warn of cells that the domain could not hold."""
    columns = {}
    for index, (name, column) in enumerate(schema.items()):
        share = fitted.outside[index] / fitted.n_rows
        about = f"About {min(share, 1):.1%} of column {name!r}"
        if share and column.nullable is False and fitted.domain.declared[index]:
            message = (
                f"{about} is missing, unreadable or not among its categories. The column is not "
                "nullable, so those cells count as its first category or its lower bound."
            )
            warnings.warn(message, ReleaseWarning, stacklevel=2)
        elif share and column.categories and declared[name].categories is None:
            fate = "are left out" if column.nullable is False else "come back missing"
            message = (
                f"{about} is missing or has labels too rare to release; those cells {fate}. "
                "Declaring its categories would keep rare labels."
            )
            warnings.warn(message, ReleaseWarning, stacklevel=2)
        has_missing = bool(fitted.counts[index, MISSING] > 0)
        columns[name] = column.replace(nullable=has_missing) if column.nullable is None else column
    return Schema(columns)


@with_x64
def release(
    result_type: type[Result],
    fit: Fit,
    data: pd.DataFrame,
    n_synth: int | None,
    epsilon: float,
    delta: float,
    *,
    check: Callable[[dict[str, Column]], None] | None = None,
    schema: SchemaLike = None,
    key: KeyLike = None,
    neighbours: str = "replace",
    budget: Budget | None = None,
    rho: float | None = None,
) -> Result:
    """Make one release. `check` may refuse the declared columns before anything is spent."""
    pure = result_type.pure and rho is None
    check_delta(delta, allow_zero=pure)
    if n_synth is not None:
        check_count("n_synth", n_synth, 0, MAX_ROWS)
    total_cost(epsilon, delta, rho, pure=pure)
    relation, key = Neighbours(neighbours), as_key(key)
    cells = read_frame(data)
    declared = Schema.coerce(schema).for_table(cells)
    if not len(data) and not relation.hides_row_count:
        raise InputError("The table has no rows.")
    if check is not None:
        check(declared)
    thresholding = _thresholding_delta(declared, float(delta), pure)
    total = total_cost(epsilon, float(delta) - thresholding, rho, pure=pure)

    with charged(
        budget,
        epsilon=epsilon if rho is None else None,
        delta=thresholding if pure else delta,
        rho=float(total.rho),
        thresholding_delta=thresholding,
        neighbours=neighbours,
        description=result_type.method,
    ) as settle:
        curator = Curator(subkey(key, "discovery"), total, relation, len(data))
        learned = learn(cells, declared, curator, thresholding)
        complete = Schema(learned.columns)
        model = fit(subkey(key, "fit"), learned.table, curator.remaining, relation, complete)
        fitted = jax.device_get(model.columns)

        steps = curator.steps + steps_of(jax.device_get(model.spending))
        if thresholding:
            # It counts even if the vote found no categories, since it might have.
            place = max((i for i, s in enumerate(steps) if s.measured == "categories"), default=0)
            steps[place] = dataclasses.replace(steps[place], delta=thresholding)
        report = PrivacyReport.from_steps(steps, delta, relation, not is_secure(key))
        settle(report)

    complete, storage = _settle_missing(complete, declared, fitted), learned.storage
    del learned, cells  # Free the confidential rows before making as many synthetic ones.
    n_rows = int(np.rint(fitted.n_rows)) if n_synth is None else n_synth
    values = result_type.draw(subkey(key, "rows"), model, n_rows)
    return result_type(model, complete, storage, data.columns.copy(), report, values)
