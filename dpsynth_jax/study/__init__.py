"""Coverage studies, and the methods that PUMBA is compared against."""

from dpsynth_jax.study.augmentation import UNIT_PRIOR, WEAK_PRIOR, Prior, augmentation_mcmc
from dpsynth_jax.study.baselines import Limits, naive_regression, oracle_mean, plug_in_mean
from dpsynth_jax.study.coverage import coverage_study

__all__ = [
    "UNIT_PRIOR",
    "WEAK_PRIOR",
    "Limits",
    "Prior",
    "augmentation_mcmc",
    "coverage_study",
    "naive_regression",
    "oracle_mean",
    "plug_in_mean",
]
