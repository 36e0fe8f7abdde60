"""The column stage, shared by every synthesizer: each column's own distribution.

`fit_columns` cuts each column into leaves that follow the data and counts them. It makes one pass
if a precision is undeclared, and then at most one for each of up to MAX_LEVELS levels. A long table
needs just one for them all if its numbers together have at most 1.3 million possible values.
"""

from dpsynth_jax.synth.columns.draw import Quantiles, sample_rows, stratified_uniforms
from dpsynth_jax.synth.columns.fit import MAX_LEVELS, check_bins, fit_columns
from dpsynth_jax.synth.columns.leaves import MISSING, Columns, LeafFinder
from dpsynth_jax.synth.columns.tally import is_long

__all__ = [
    "MAX_LEVELS",
    "MISSING",
    "Columns",
    "LeafFinder",
    "Quantiles",
    "check_bins",
    "fit_columns",
    "is_long",
    "sample_rows",
    "stratified_uniforms",
]
