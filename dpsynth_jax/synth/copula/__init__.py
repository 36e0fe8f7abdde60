"""The Gaussian copula over every column, with categories and missingness."""

from dpsynth_jax.synth.copula.model import Copula, fit, sample, spend

__all__ = ["Copula", "fit", "sample", "spend"]
