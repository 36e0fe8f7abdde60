"""PUMBA: valid intervals from privatized statistics (Awan, Chen and Molinari, arXiv 2604.24817)."""

from dpsynth_jax.pumba.discrete import TruncatedDiscreteGaussian, TruncatedDiscreteLaplace
from dpsynth_jax.pumba.distributions import BernsteinVonMises, TruncatedGaussian, TruncatedLaplace
from dpsynth_jax.pumba.noise import Gaussian, Laplace, LaplaceSum, Noise
from dpsynth_jax.pumba.posterior import Posterior
from dpsynth_jax.pumba.regression import infer_mean, infer_regression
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
    "Noise",
    "Posterior",
    "Region",
    "Support",
    "TruncatedDiscreteGaussian",
    "TruncatedDiscreteLaplace",
    "TruncatedGaussian",
    "TruncatedLaplace",
    "infer",
    "infer_mean",
    "infer_regression",
    "infer_table",
]
