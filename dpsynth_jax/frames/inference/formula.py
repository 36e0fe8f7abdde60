"""A formula's variables, with bounds worked out from the declared ones.

formulaic only parses. Its evaluation would read levels off the data and run any Python, such as
`x - x.mean()`, in which one row moves every other; neither would be private.
"""

import functools
import itertools
import re
from typing import Any

import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.frames.inference.variables import Source, Variable

MONOTONE = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
NAME = r"`?(?P<name>(?<=`)[^`]+(?=`)|\w+)`?"
CALL = re.compile(rf"(?:np\.)?(?P<function>{'|'.join(MONOTONE)}|C)\({NAME}\)")
POWER = re.compile(rf"(?:I\()?{NAME} ?\*\* ?(?P<power>[1-9])\)?")


def read_formula(formula: str, source: Source) -> tuple[Variable, list[Variable]]:
    """The response, and the predictors that follow the intercept."""
    left, right = _parse(formula, list(source.cells))
    if len(left) != 1 or len(left[0]) != 1 or _levelled_column(left[0][0], source):
        raise InputError("A formula needs one numeric response, as in 'y ~ x'.")
    if ("1",) not in right:
        raise InputError("A formula must keep its intercept.")
    terms = [term for term in right if term != ("1",)]
    present = {frozenset(), *map(frozenset, terms)}
    predictors = []
    for term in terms:
        for factor in term:
            if _levelled_column(factor, source) and frozenset(term) - {factor} not in present:
                rest = ":".join(each for each in term if each != factor)
                raise InputError(f"The term {':'.join(term)} needs {rest} too: use * instead of :.")
        for variables in itertools.product(*(_expand(factor, source) for factor in term)):
            predictors.append(functools.reduce(Variable.times, variables))
    return _expand(left[0][0], source)[0], predictors


def _parse(formula: str, columns: list[str]) -> list[list[tuple[str, ...]]]:
    from formulaic import Formula
    from formulaic.errors import FormulaicError

    try:
        parsed: Any = Formula.from_spec(
            formula, context={"__formulaic_variables_available__": columns}
        )
        sides = parsed.lhs, parsed.rhs
        return [[tuple(f.expr for f in term.factors) for term in side] for side in sides]
    except (FormulaicError, SyntaxError, AttributeError):
        raise InputError(f"Cannot read the formula {formula!r}; write it as 'y ~ a + b'.") from None


def _levelled_column(factor: str, source: Source) -> str | None:
    if factor in source.cells:
        return factor if source.is_categorical(factor) else None
    call = CALL.fullmatch(factor)
    return call["name"] if call and call["function"] == "C" else None


def _expand(factor: str, source: Source) -> list[Variable]:
    if levelled := _levelled_column(factor, source):
        return source.indicators(levelled, factor)
    if factor in source.cells or factor.isidentifier():
        return [source.numbers(factor)]
    if match := CALL.fullmatch(factor):
        transform: Any = MONOTONE[match["function"]]
    elif match := POWER.fullmatch(factor):
        transform = np.polynomial.Polynomial.basis(int(match["power"]))
    else:
        raise InputError(
            f"{factor!r} is not a column, C(x), I(x**k), log(x), log1p(x) or sqrt(x): "
            "add it to the table as a column, and declare its bounds."
        )
    _, values, lower, upper = source.numbers(match["name"])
    with np.errstate(all="ignore"):
        ends = transform(np.array([lower, np.clip(0, lower, upper), upper]))
    if not np.isfinite(ends).all():
        raise InputError(f"{factor} is not finite over the bounds {lower:g} to {upper:g}.")
    return [Variable(factor, transform(values), ends.min(), ends.max())]
