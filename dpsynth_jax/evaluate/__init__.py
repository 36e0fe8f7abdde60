"""Utility metrics on encoded tables, the synthetic one first. Each works under `jit` and `vmap`.

They read the real rows, so their results are confidential.
"""

from dpsynth_jax.evaluate.association import Multivariate, multivariate
from dpsynth_jax.evaluate.discrimination import Propensity, propensity
from dpsynth_jax.evaluate.marginals import TotalVariation, total_variation
from dpsynth_jax.evaluate.one_way import Univariate, univariate
from dpsynth_jax.evaluate.prediction import Downstream, downstream

__all__ = [
    "Downstream",
    "Multivariate",
    "Propensity",
    "TotalVariation",
    "Univariate",
    "downstream",
    "multivariate",
    "propensity",
    "total_variation",
    "univariate",
]
