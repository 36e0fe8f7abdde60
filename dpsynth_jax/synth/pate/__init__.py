"""PATE: teachers fitted on disjoint parts of the rows, of which only noisy votes are released."""

from dpsynth_jax.synth.pate.model import Pate, fit, sample, spend

__all__ = ["Pate", "fit", "sample", "spend"]
