"""Utility metrics. They read the real data, so their results are confidential."""

from dpsynth_jax.evaluate.distances import kolmogorov_smirnov, marginal_distances, total_variation

__all__ = ["kolmogorov_smirnov", "marginal_distances", "total_variation"]
