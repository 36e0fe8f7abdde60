"""PUMBA: valid intervals from privatized statistics (Awan, Chen and Molinari, arXiv 2604.24817)."""

from dpsynth_jax.pumba.discrete import TruncatedDiscreteGaussian, TruncatedDiscreteLaplace
from dpsynth_jax.pumba.distributions import BernsteinVonMises, TruncatedGaussian, TruncatedLaplace
from dpsynth_jax.pumba.noise import Gaussian, Laplace, LaplaceSum, Noise
from dpsynth_jax.pumba.posterior import Posterior
from dpsynth_jax.pumba.rate_regression import infer_rate_regression
from dpsynth_jax.pumba.rates import Rate
from dpsynth_jax.pumba.regression import infer_mean, infer_regression
from dpsynth_jax.pumba.release import (
    MomentRelease,
    TableRelease,
    noise_of,
    release_mean,
    release_regression,
    release_table,
)
from dpsynth_jax.pumba.sampler import Model, infer
from dpsynth_jax.pumba.supports import Box, Region, Support
from dpsynth_jax.pumba.tables import infer_table

__all__ = [
    "BernsteinVonMises",
    "Box",
    "Gaussian",
    "Laplace",
    "LaplaceSum",
    "Model",
    "MomentRelease",
    "Noise",
    "Posterior",
    "Rate",
    "Region",
    "Support",
    "TableRelease",
    "TruncatedDiscreteGaussian",
    "TruncatedDiscreteLaplace",
    "TruncatedGaussian",
    "TruncatedLaplace",
    "infer",
    "infer_mean",
    "infer_rate_regression",
    "infer_regression",
    "infer_table",
    "noise_of",
    "release_mean",
    "release_regression",
    "release_table",
]
