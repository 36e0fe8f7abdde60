"""The column stage, shared by every synthesizer: each column's own distribution.

`fit_columns` cuts each column into leaves that follow the data and counts them. It makes one pass
if a precision is undeclared or the row count private, and then one for each level of refinement:
usually 1 to 4, and at most MAX_LEVELS.
"""

from dpsynth_jax.synth.columns.draw import Quantiles, sample_rows, stratified_uniforms
from dpsynth_jax.synth.columns.fit import MAX_LEVELS, check_bins, fit_columns
from dpsynth_jax.synth.columns.leaves import MISSING, Columns, LeafFinder

__all__ = [
    "MAX_LEVELS",
    "MISSING",
    "Columns",
    "LeafFinder",
    "Quantiles",
    "check_bins",
    "fit_columns",
    "sample_rows",
    "stratified_uniforms",
]
