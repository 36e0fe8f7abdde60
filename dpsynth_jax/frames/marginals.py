"""Independent columns, on DataFrames."""

from typing import Unpack

from dpsynth_jax.frames.intake import TableLike
from dpsynth_jax.frames.release import Common, binned_fit, release
from dpsynth_jax.frames.result import Synthesis
from dpsynth_jax.synth import marginals


class MarginalsResult(Synthesis):
    method = "marginals"
    pure = True
    sample_table = staticmethod(marginals.sample)


def dp_marginals_synth(
    data: TableLike,
    n_synth: int | None = None,
    epsilon: float = 1,
    n_bins: int | None = None,
    *,
    delta: float = 1e-6,
    **common: Unpack[Common],
) -> MarginalsResult:
    """Synthesize each column on its own, in pure epsilon-DP.

    `delta` is spent only if categories may have to be learned. `n_bins` replaces the bins that
    follow the data by that many of equal width.
    """
    fit = binned_fit(marginals.spend, n_bins)
    return release(MarginalsResult, fit, data, n_synth, epsilon, delta, **common)
