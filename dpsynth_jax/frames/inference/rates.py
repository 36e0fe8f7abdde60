"""Regression on a published table of noisy counts, by a formula of rates."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from dpsynth_jax import pumba
from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.inference.result import Inference, analysis_key
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy import KeyLike


@with_x64
def rate_regression(
    data: pd.DataFrame,
    formula: str,
    noise: pumba.Noise,
    *,
    public: Sequence[str] = (),
    totals: Mapping[str, Sequence[str]] | None = None,
    shares: Sequence[str] = (),
    key: KeyLike = None,
    **options: Any,
) -> Inference:
    """Fit a formula such as `"owners/households ~ (black + asian)/people + people/area"`.

    Parameters
    ----------
    noise
        What was added to each count. Its scale is a number, or a dict by column.
    public
        The columns that carry no noise.
    totals
        Names for sums of columns, such as `{"people": ["white", "black", "asian"]}`.
    shares, options
        As in `pumba.infer_rate_regression`, with each share written as in the formula.
    """
    if not isinstance(data, pd.DataFrame) or data.columns.has_duplicates:
        raise InputError("The table must be a pandas DataFrame with distinct column names.")
    sides = str(formula).split("~")
    left, right = map(_read_terms, sides) if len(sides) == 2 else ({}, {})
    if len(left) != 1:
        raise InputError(f"Write the formula as 'y/total ~ a/total + b/total', not {formula!r}.")
    if left.keys() & right.keys():
        raise InputError("The response cannot be a predictor too.")
    limits = [rate for share in shares for rate in _read_terms(share).values()]
    terms = [
        [[part for name in names for part in (totals or {}).get(name, [name])] for names in rate]
        for rate in (*left.values(), *right.values(), *limits)
    ]
    public = [public] if isinstance(public, str) else list(public)
    used = dict.fromkeys(name for term in terms for names in term for name in names)
    noisy = [name for name in used if name not in public]
    if not noisy:
        raise InputError(
            "Every column in the formula is public, so there is no noise to allow for."
        )
    order = [*noisy, *public]
    response, *rates = (
        pumba.Rate(*(tuple(map(order.index, names)) for names in term)) for term in terms
    )

    values = np.column_stack([_numbers(data, name) for name in order])
    posterior = pumba.infer_rate_regression(
        analysis_key(key),
        values[:, : len(noisy)],
        jax.tree.map(lambda s: _by_column(s, noisy), noise, is_leaf=lambda node: node is not noise),
        response,
        rates[: len(right)],
        public=values[:, len(noisy) :],
        shares=rates[len(right) :],
        **options,
    )
    if not np.isfinite(posterior.draws).all():
        raise InputError("The predictors are collinear: leave one of them out.")
    facts = {
        "Draws": f"from the moments of {options.get('method', 'hierarchical')} imputations",
        "Rows": f"{len(data):,}",
        "Target": options.get("target", "population"),
    }
    return Inference.of(posterior, ["Intercept", *right], formula, facts)


def _read_terms(side: str) -> dict[str, tuple[list[str], list[str]]]:
    """Each term's text, with the names above and below its bar. Backticks quote a name."""

    def added(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return [*added(node.left), *added(node.right)]
        return [node]

    def names(node: ast.expr) -> list[str]:
        found = [getattr(each, "id", getattr(each, "value", None)) for each in added(node)]
        if not all(isinstance(name, str) for name in found):
            raise InputError(f"{ast.unparse(node)!r} is not a column or a sum of columns.")
        return list(map(str, found))

    def spell(columns: list[str]) -> str:
        return columns[0] if len(columns) == 1 else f"({' + '.join(columns)})"

    try:
        source = re.sub("`([^`]*)`", lambda quoted: repr(quoted[1]), side)
        node = ast.parse(f"({source})", mode="eval").body
    except SyntaxError:
        raise InputError(f"Cannot read {side.strip()!r} as a sum of rates.") from None
    terms = {}
    for term in [] if ast.unparse(node) == "1" else added(node):
        if isinstance(term, ast.BinOp) and isinstance(term.op, ast.Div):
            above, below = names(term.left), names(term.right)
            terms[f"{spell(above)}/{spell(below)}"] = above, below
        else:
            terms[spell(names(term))] = names(term), []
    return terms


def _numbers(data: pd.DataFrame, name: str) -> np.ndarray:
    if name not in data:
        raise InputError(f"The table has no column {name!r}.")
    values = pd.to_numeric(data[name], errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        raise InputError(f"Column {name!r} lacks a number in row {np.isfinite(values).argmin()}.")
    return values


def _by_column(scale: Any, columns: list[str]) -> Any:
    if not isinstance(scale, Mapping | pd.Series):
        if np.ndim(scale):
            raise InputError("The noise's scale must be one number, or a dict by column.")
        return scale
    if absent := [name for name in columns if name not in scale]:
        raise InputError(
            f"The noise has no scale for {absent[0]!r}; if it has none, call it public."
        )
    return [scale[name] for name in columns]
