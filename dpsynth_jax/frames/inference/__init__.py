"""Inference from DataFrames: the curator releases sums, and the analyst draws intervals."""

from dpsynth_jax.frames.inference.curator import (
    dp_release_mean,
    dp_release_regression,
    dp_release_table,
)
from dpsynth_jax.frames.inference.forest import forest_plot
from dpsynth_jax.frames.inference.published import PublishedMoments, PublishedTable, load_published
from dpsynth_jax.frames.inference.rates import rate_regression
from dpsynth_jax.frames.inference.result import Inference

__all__ = [
    "Inference",
    "PublishedMoments",
    "PublishedTable",
    "dp_release_mean",
    "dp_release_regression",
    "dp_release_table",
    "forest_plot",
    "load_published",
    "rate_regression",
]
