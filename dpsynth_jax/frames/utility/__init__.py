"""How useful a synthetic table is. These read the real rows, so their results are confidential."""

from dpsynth_jax.frames.utility.metrics import (
    METRICS,
    evaluate_downstream,
    evaluate_marginals,
    evaluate_multivariate,
    evaluate_propensity,
    evaluate_univariate,
    evaluate_utility,
)
from dpsynth_jax.frames.utility.results import Utility

__all__ = [
    "METRICS",
    "Utility",
    "evaluate_downstream",
    "evaluate_marginals",
    "evaluate_multivariate",
    "evaluate_propensity",
    "evaluate_univariate",
    "evaluate_utility",
]
