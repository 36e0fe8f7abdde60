"""A Gaussian mixture over numeric columns, fitted by EM on noisy sums."""

from dpsynth_jax.synth.gmm.model import Gmm, fit, log_prob, sample, spend

__all__ = ["Gmm", "fit", "log_prob", "sample", "spend"]
