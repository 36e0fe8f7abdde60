"""The utility metrics on DataFrames: the synthetic table first, and the original second.

The original decides each column's type, unless `schema` does.
"""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.frames.pairing import pair
from dpsynth_jax.frames.utility.results import (
    DownstreamScores,
    MarginalScores,
    MultivariateScores,
    PropensityScores,
    Utility,
)
from dpsynth_jax.frames.utility.scoring import Scorer
from dpsynth_jax.precision import with_x64

METRICS = ("univariate", "marginals", "multivariate", "propensity", "interactions", "downstream")


def _listed(one_or_more: Any) -> list:
    several = isinstance(one_or_more, Iterable) and not isinstance(one_or_more, str)
    return list(one_or_more) if several else [one_or_more]


@with_x64
def evaluate_univariate(
    synth: pd.DataFrame, orig: pd.DataFrame, *, schema: Any = None
) -> pd.DataFrame:
    """A row for each column, with the fields of `evaluate.Univariate` and the column's `type`."""
    return Scorer(pair(synth, orig, schema=schema)).univariate()


@with_x64
def evaluate_marginals(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    ways: int | Sequence[int] = (1, 2, 3),
    *,
    schema: Any = None,
) -> MarginalScores:
    """Total variation over 1, 2 and 3 columns at once, beside that of resampled real rows."""
    if not (ways := _listed(ways)):
        raise InputError("ways must hold at least one of 1, 2 and 3.")
    return Scorer(pair(synth, orig, schema=schema)).marginals(ways)


@with_x64
def evaluate_multivariate(
    synth: pd.DataFrame, orig: pd.DataFrame, *, schema: Any = None
) -> MultivariateScores:
    """Compare the correlations of the numeric columns, and the associations of all columns."""
    return Scorer(pair(synth, orig, schema=schema)).multivariate()


@with_x64
def evaluate_propensity(
    synth: pd.DataFrame, orig: pd.DataFrame, *, interactions: bool = False, schema: Any = None
) -> PropensityScores:
    """How well a logistic model tells the tables apart.

    Main effects see only means and shares. With `interactions` it also sees spread and dependence.
    """
    return Scorer(pair(synth, orig, schema=schema)).propensity(interactions)


@with_x64
def evaluate_downstream(
    synth: pd.DataFrame,
    orig: pd.DataFrame,
    target_var: Any,
    predictors: Any = None,
    test_prop: float = 0.2,
    *,
    holdout: pd.DataFrame | None = None,
    seed: int = 0,
    schema: Any = None,
) -> DownstreamScores:
    """Train one model on each table, and test both on real rows that neither was trained on.

    Those are `holdout`, or else a share `test_prop` of the original, chosen by `seed`. The
    synthesizer has seen that share, which flatters one that copies.
    """
    if not (isinstance(test_prop, numbers.Real) and 0 < test_prop < 1):
        raise InputError(f"test_prop must lie between 0 and 1, not {test_prop!r}.")
    check_count("seed", seed, 0, 2**63)
    columns = None
    if predictors is not None:
        if str(target_var) in map(str, columns := _listed(predictors)):
            raise InputError(f"The target {target_var!r} cannot be one of its own predictors.")
        columns.append(target_var)
    pairing = pair(synth, orig, holdout, schema=schema, columns=columns)
    return Scorer(pairing).downstream(target_var, test_prop, seed)


@with_x64
def evaluate_utility(
    synthetic_data: pd.DataFrame,
    original_data: pd.DataFrame,
    metrics: str | Sequence[str] = ("univariate", "multivariate", "propensity"),
    target_var: Any = None,
    *,
    holdout: pd.DataFrame | None = None,
    schema: Any = None,
) -> Utility:
    """Run any of METRICS. A `target_var` asks for "downstream", which is tested on `holdout`."""
    if unknown := [name for name in _listed(metrics) if name not in METRICS]:
        raise InputError(f"Unknown metric {unknown[0]!r}; the metrics are {', '.join(METRICS)}.")
    wanted = set(_listed(metrics))
    if target_var is None and ("downstream" in wanted or holdout is not None):
        raise InputError("The downstream metric, which a holdout is for, needs a target_var.")
    if target_var is None and not wanted:
        raise InputError(f"No metric was asked for; the metrics are {', '.join(METRICS)}.")
    scorer = Scorer(pair(synthetic_data, original_data, holdout, schema=schema))
    parts = {} if target_var is None else {"downstream": scorer.downstream(target_var)}
    parts |= {name: getattr(scorer, name)() for name in wanted - {"downstream"}}
    return Utility(**parts, **scorer.unpaired)  # type: ignore[arg-type]
