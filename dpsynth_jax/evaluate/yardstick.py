"""The total variation of two tables of counts, beside what sampling alone would give."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.rows import namespace

EXACT_COUNTS = 1_024


def _exact_gap(trials: Any, share: Any) -> Array:
    """The mean absolute deviation of a binomial count, by de Moivre's formula."""
    xp = namespace(trials * share)
    lgamma = np.vectorize(math.lgamma, [float]) if xp is np else jax.lax.lgamma
    above = xp.minimum(xp.floor(trials * share) + 1, trials)
    log_ways = lgamma(trials + 1.0) - lgamma(above + 1) - lgamma(trials - above + 1)
    chance = xp.exp(log_ways + above * xp.log(share) + (trials - above) * xp.log1p(-share))
    return xp.where(share < 1, 2 * above * (1 - share) * chance, 0)


def _gap(count: Array, exact: Array, variance: Array) -> Array:
    """The same, looked up for a small count. Otherwise the count is normal, or mostly 0."""
    xp = namespace(count)
    rough = xp.minimum(xp.sqrt(2 / np.pi * variance), 2 * variance)
    return xp.where(count < EXACT_COUNTS, exact.take(count.astype(int), mode="clip"), rough)


@dataclasses.dataclass(frozen=True)
class Yardstick:
    """For `m` synthetic rows and `n` real ones, the gaps of cells with each small count."""

    m: Any
    n: Any
    resampled: Float64[Array, " counts"]
    dealt: Float64[Array, " counts"]

    @classmethod
    def of(cls, m: Any, n: Any) -> "Yardstick":
        counts = np.arange(EXACT_COUNTS)
        return cls(m, n, _exact_gap(m, counts / n), _exact_gap(counts, m / (m + n)))

    def measure(self, synth: Array, orig: Array) -> Float64[Array, "3"]:
        """The distance; its mean for a resample; its mean if all rows were dealt at random."""
        xp, m, n = namespace(orig), self.m, self.n
        share, pooled, c = orig / n, synth + orig, m / (m + n)
        floor = _gap(orig, self.resampled, m * share * (1 - share)).sum() / m
        # Dealing is without replacement, which narrows the counts of a cell that holds many rows.
        gaps = _gap(pooled, self.dealt, c * (1 - c) * pooled) * xp.sqrt(1 - pooled / (m + n))
        return xp.array([abs(synth / m - share).sum(), floor, gaps.sum() * (1 / m + 1 / n)]) / 2
