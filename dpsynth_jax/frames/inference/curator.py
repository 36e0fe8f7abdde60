"""The curator's front door: check, charge the budget, release the sums and report."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack

import jax
import numpy as np
import pandas as pd

from dpsynth_jax import pumba
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.inference.formula import read_formula
from dpsynth_jax.frames.inference.published import PublishedMoments, PublishedTable
from dpsynth_jax.frames.inference.variables import BoundsByName, SchemaLike, Source, Variable
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import (
    KeyLike,
    Neighbours,
    PrivacyReport,
    Sensitivity,
    as_key,
    calibrate,
    is_secure,
    steps_of,
)
from dpsynth_jax.privacy.accounting import check_delta
from dpsynth_jax.privacy.ledger import Budget, charged
from dpsynth_jax.privacy.noise import can_sample
from dpsynth_jax.pumba.release import GRID, RESIDUAL_SHARE, cost_of
from dpsynth_jax.table.rows import padded_size

MOST_PREDICTORS = 100
MOST_CELLS = 1_000_000


class Common(TypedDict, total=False):
    """The keywords that every release shares with the synthesizers."""

    key: KeyLike
    neighbours: str
    budget: Budget | None
    rho: float | None


def dp_release_mean(
    data: pd.DataFrame,
    column: str,
    epsilon: float = 1,
    delta: float = 1e-6,
    *,
    bounds: tuple[float, float] | None = None,
    schema: SchemaLike = None,
    **common: Unpack[Common],
) -> PublishedMoments:
    """Release the sums behind one column's mean. The rest is as in `dp_release_regression`."""
    source = Source.of(data, schema, None if bounds is None else {column: bounds})
    variable = source.numbers(str(column))
    return _release_moments(f"Mean of {column}", [str(column)], [variable], epsilon, delta, common)


def dp_release_regression(
    data: pd.DataFrame,
    formula: str,
    epsilon: float = 1,
    delta: float = 1e-6,
    *,
    bounds: BoundsByName = None,
    schema: SchemaLike = None,
    sandwich: bool = True,
    **common: Unpack[Common],
) -> PublishedMoments:
    """Release the sums behind a linear regression, such as `"wage ~ age + sex"`.

    Each column needs public `bounds`, or its entry in `schema`. Values beyond the bounds are
    clamped, and incomplete rows are left out. `delta` is spent only if Gaussian noise is then
    smaller than Laplace noise. `sandwich=False` assumes that the errors' variance is constant.
    """
    response, predictors = read_formula(formula, Source.of(data, schema, bounds))
    if len(predictors) > MOST_PREDICTORS:
        raise InputError(f"That is {len(predictors)} predictors; the limit is {MOST_PREDICTORS}.")
    names = ["Intercept", *(predictor.name for predictor in predictors)]
    return _release_moments(
        formula, names, [*predictors, response], epsilon, delta, common, sandwich
    )


def dp_release_table(
    data: pd.DataFrame,
    columns: str | Sequence[str],
    epsilon: float = 1,
    delta: float = 1e-6,
    *,
    schema: SchemaLike = None,
    **common: Unpack[Common],
) -> PublishedTable:
    """Release the contingency table of some columns, whose categories `schema` declares.

    A row that is missing or undeclared in any of them is left out.
    """
    names = [columns] if isinstance(columns, str) else [str(name) for name in columns]
    if not names or len(set(names)) < len(names):
        raise InputError("A table needs one or more columns, each named once.")
    source = Source.of(data, schema)
    labels, codes = zip(*map(source.levels, names), strict=True)
    shape = tuple(map(len, labels))
    if not 0 < math.prod(shape) <= MOST_CELLS:
        raise InputError(f"The table has {math.prod(shape):,} cells; it needs 1 to {MOST_CELLS:,}.")
    rows = np.nan_to_num(_padded(codes), nan=-1).astype(np.int32)
    title = f"Table of {' by '.join(names)}"
    sums, report = _spend(
        lambda key, **terms: pumba.release_table(key, rows, shape, **terms),
        lambda relation: relation.histogram,
        title,
        epsilon,
        delta,
        **common,
    )
    return PublishedTable(title, report, sums, dict(zip(names, labels, strict=True)))


def _release_moments(
    title: str,
    names: list[str],
    variables: list[Variable],
    epsilon: float,
    delta: float,
    common: Common,
    sandwich: bool = False,
) -> PublishedMoments:
    _, values, lower, upper = zip(*variables, strict=True)
    for variable in variables:
        if not 1e-60 < variable.upper - variable.lower < 1e60:
            raise InputError(f"The bounds of {variable.name!r} must be 1e-60 to 1e60 apart.")
    rows = _padded(values)
    sums, report = _spend(
        lambda key, **terms: pumba.release_regression(
            key, rows[:, :-1], rows[:, -1], (lower, upper), sandwich=sandwich, **terms
        ),
        lambda relation: relation.weighted_products(len(variables) + 1, GRID),
        title,
        epsilon,
        delta,
        **common,
    )
    return PublishedMoments(title, report, sums, names)


def _padded(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Rows, with missing ones added so that tables of about one length share a program."""
    rows = np.full((padded_size(len(columns[0])), len(columns)), np.nan)
    rows[: len(columns[0])] = np.column_stack(columns)
    return rows


@with_x64
def _spend(
    release: Callable[..., Any],
    sensitivity: Callable[[Neighbours], Sensitivity],
    description: str,
    epsilon: float,
    delta: float,
    *,
    key: KeyLike = None,
    neighbours: str = "replace",
    budget: Budget | None = None,
    rho: float | None = None,
) -> tuple[Any, PrivacyReport]:
    check_delta(delta, allow_zero=rho is None)
    relation, key = Neighbours(neighbours), as_key(key)
    reach = sensitivity(relation)
    if rho is None:
        delta = min(0.0, delta, key=lambda d: calibrate(reach, cost_of(epsilon, d, None)).variance)
    cost = cost_of(epsilon, delta, rho)
    if not can_sample(calibrate(reach, cost * RESIDUAL_SHARE).scale):
        raise InputError("This budget is too small: its noise could not be drawn exactly.")

    with charged(
        budget,
        epsilon=epsilon if rho is None else None,
        delta=delta,
        rho=float(cost.rho),
        neighbours=neighbours,
        description=description,
    ) as settle:
        terms = {"epsilon": epsilon, "delta": delta, "rho": rho, "neighbours": neighbours}
        sums = jax.device_get(release(key, **terms))
        steps = steps_of(sums.spending)
        report = PrivacyReport.from_steps(steps, delta, relation, not is_secure(key))
        settle(report)
    return sums, report
