"""What every synthesizer's front door does: check, read, charge, learn the schema and fit."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypedDict, TypeVar

import jax
import numpy as np
from jaxtyping import Array

from dpsynth_jax.errors import InputError, ReleaseWarning, check_count
from dpsynth_jax.frames.files import ReadOptions
from dpsynth_jax.frames.intake import Intake, SchemaLike, TableLike
from dpsynth_jax.frames.result import Synthesis, SyntheticRows
from dpsynth_jax.frames.swamping import warn_if_swamped
from dpsynth_jax.frames.terminal import show
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import (
    Cost,
    KeyLike,
    Neighbours,
    PrivacyReport,
    Step,
    as_key,
    is_secure,
    steps_of,
    total_cost,
)
from dpsynth_jax.privacy.accounting import check_delta
from dpsynth_jax.privacy.curator import Curator
from dpsynth_jax.privacy.keys import subkey
from dpsynth_jax.privacy.ledger import BudgetLike, charged, ensure_affordable
from dpsynth_jax.synth.columns import MISSING, Columns, check_bins
from dpsynth_jax.table import Column, Schema, Table
from dpsynth_jax.table.discovery.learn import learn
from dpsynth_jax.table.records import may_need_labels
from dpsynth_jax.table.roles import weight_unit
from dpsynth_jax.table.rows import MAX_ROWS
from dpsynth_jax.table.streaming import driven

Result = TypeVar("Result", bound=Synthesis)
# The complete schema comes last, for options that name labels or values.
Fit = Callable[[Array, Table, Cost, Neighbours, Schema], Any]


class Common(TypedDict, total=False):
    """The keywords that all synthesizers share."""

    schema: SchemaLike
    key: KeyLike
    neighbours: str
    budget: BudgetLike | None
    rho: float | None
    person: Hashable
    max_rows: int | None
    weights: Hashable
    max_weight: float | None
    by: Hashable
    chunk_rows: int | None
    read_options: ReadOptions | None


def binned_fit(spend: Callable[..., Any], n_bins: int | None) -> Fit:
    """The `Fit` of a method whose only option is `n_bins`, and that needs no exact sizes."""
    check_bins(n_bins)

    def fit(key: Array, table: Table, cost: Cost, neighbours: Neighbours, _: Schema) -> Any:
        table = dataclasses.replace(table, domain=table.domain.loosened())
        compiled = driven(spend, table, neighbours, "neighbours", "n_bins")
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


def _with_thresholding(steps: list[Step], delta: float) -> list[Step]:
    """It counts even if the vote found no categories, since it might have."""
    place = max((i for i, step in enumerate(steps) if step.measured == "categories"), default=0)
    return [dataclasses.replace(s, delta=delta) if i == place else s for i, s in enumerate(steps)]


@with_x64
def release(
    result_type: type[Result],
    fit: Fit,
    data: TableLike,
    n_synth: int | None,
    epsilon: float,
    delta: float,
    *,
    check: Callable[[Intake], None] = lambda intake: None,
    key: KeyLike = None,
    budget: BudgetLike | None = None,
    rho: float | None = None,
    **reading: Any,
) -> Result:
    """Make one release.

    Before anything is spent, `check` may refuse on public facts, or add to what is declared. It
    runs again if reading the table reveals a public row count.
    """
    hosts = Intake.hosts_for(data)
    with hosts.failing_together():
        if unknown := sorted(reading.keys() - Common.__annotations__.keys()):
            raise InputError(f'The method "{result_type.method}" has no option {unknown[0]!r}.')
        pure = result_type.pure and rho is None
        check_delta(delta, allow_zero=pure)
        if n_synth is not None:
            check_count("n_synth", n_synth, 0, MAX_ROWS)
        total_cost(epsilon, delta, rho, pure=pure)
        intake, key = Intake.of(data, **reading), as_key(key)
        check(intake)
        roles, neighbours = intake.roles, intake.neighbours
        if roles.by is not None:
            from dpsynth_jax.frames import by_area

            by_area.check_areas(intake)
        thresholding = _thresholding_delta(intake.declared, float(delta), pure)
        total = total_cost(epsilon, float(delta) - thresholding, rho, pure=pure)
        request: dict[str, Any] = {
            "epsilon": epsilon if rho is None else None,
            "delta": thresholding if pure else delta,
            "rho": float(total.rho),
            "thresholding_delta": thresholding,
            "neighbours": neighbours.relation,
            "unit": roles.person or "row",
            "description": result_type.method,
        }
        hosts.require_same([request, n_synth, is_secure(key), *intake.settings], "arguments")
        budget = budget if hosts.leads else None
        ensure_affordable(budget, **request)

        with intake.read() as (records, block_rows):
            if intake.n_rows is None and not neighbours.hides_row_count:
                check(dataclasses.replace(intake, n_rows=records.n_rows))
            show("Fitting")
            with charged(budget, **request) as settle:
                each_once = roles.unweighted(neighbours.relation)
                curator = Curator(subkey(key, "discovery"), total, each_once, records.n_rows, hosts)
                learned = learn(records, intake.declared, curator, thresholding, block_rows)
                complete = Schema(learned.columns)

                def national(table: Table, cost: Cost) -> Any:
                    return fit(subkey(key, "fit"), table, cost, neighbours, complete)

                if roles.by is None:
                    model, by = national(learned.table, curator.remaining), None
                else:
                    sample, table = result_type.sample_table, learned.table
                    model, by = by_area.fit_by_area(
                        subkey(key, "by"), national, sample, intake, table, curator
                    )
                fit_steps = steps_of(jax.device_get(model.spending))
                steps = curator.steps + fit_steps
                steps += steps_of(jax.device_get(by.models.spending)) if by else []
                steps = _with_thresholding(steps, thresholding)
                report = PrivacyReport.from_steps(steps, delta, neighbours, not is_secure(key))
                report = dataclasses.replace(report, max_weight=roles.max_weight)
                settle(report)
        rows_key = hosts.from_leader(subkey(key, "rows"))

    fitted = jax.device_get(model.columns)
    costs = Cost(sum(step.epsilon or step.rho for step in fit_steps), pure), total
    warn_if_swamped(fitted, intake.declared, complete, report, costs, neighbours, rho is not None)
    if n_synth is None:
        n_synth = min(int(np.rint(fitted.n_rows * weight_unit(roles.max_weight))), MAX_ROWS)
    return result_type(
        model,
        _settle_missing(complete, intake.declared, fitted),
        learned.storage,
        intake.labels,
        report,
        SyntheticRows(n_synth, rows_key, hosts=hosts),
        by=by,
    )
