"""What follows from a numeric column once it is sorted, with its missing cells last."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float64, Int, UInt8

from dpsynth_jax.evaluate.rows import masked, namespace
from dpsynth_jax.pytree import pytree

Sorted = Float64[Array, " rows"]
MAX_BINS = 10
# Binning and point masses, one cell for the rest if there are only point masses, and missing.
N_CELLS = MAX_BINS + 2


def in_order(values: Float64[Array, " rows"], valid: Any) -> Sorted:
    return namespace(values).sort(masked(valid, values, np.nan))


def count_below(ordered: Sorted, values: Any, side: str = "left") -> Int[Array, "*values"]:
    """Every value that is present lies below NaN."""
    return namespace(ordered).searchsorted(ordered, values, side).astype(np.int64, copy=False)


def kolmogorov_smirnov(a: Sorted, n_a: Array, b: Sorted, n_b: Array) -> Float64[Array, ""]:
    """The largest gap between the distribution functions of the first `n_a` and `n_b` values.

    The first leads most at one of its own values, and lags most just before one.
    """
    xp = namespace(a)
    before = xp.arange(len(a)) * n_b
    lead = before - count_below(b, a, "right") * n_a + n_b
    lag = count_below(b, a) * n_a - before
    return xp.maximum(lead, lag).max(where=a == a, initial=0) / (n_a * n_b)


@pytree
class Binning:
    """At most MAX_BINS bins: each value that a tenth of the rows hold, and quantiles of the rest.

    Places that are not needed hold NaN.
    """

    points: Float64[Array, " bins"]
    cuts: Float64[Array, " bins"]

    @classmethod
    def of(cls, ordered: Sorted, n_rows: Any) -> "Binning":
        xp, n = namespace(ordered), count_below(ordered, np.nan)
        # A run of a tenth of the rows covers one of these places.
        values = ordered[np.arange(2 * MAX_BINS) * n // (2 * MAX_BINS)]
        starts = count_below(ordered, values)
        lengths = count_below(ordered, values, "right") - starts
        is_point = (lengths * MAX_BINS >= n_rows) & (xp.diff(starts, prepend=-1) > 0) & (n > 0)
        lengths *= is_point

        place, n_bins = np.arange(MAX_BINS), MAX_BINS - is_point.sum()
        n_rest = n - lengths.sum()
        # Rounded as NumPy's lower quantiles at the levels of a `linspace` are.
        ranks = ((n_rest - 1) * ((place + 1) * (1 / xp.maximum(n_bins, 1)))).astype(int)
        skipped = (starts - (xp.cumsum(lengths) - lengths) <= ranks[:, None]) * lengths
        cuts = ordered.take(ranks + skipped.sum(axis=1), mode="clip")
        is_nth = is_point & (xp.cumsum(is_point) == place[:, None] + 1)
        points = xp.where(is_nth.any(axis=1), values[is_nth.argmax(axis=1)], np.nan)
        return cls(points, xp.where((place + 1 < n_bins) & (n_rest > 0), cuts, np.nan))

    def cells(self, values: Float64[Array, " rows"]) -> UInt8[Array, " rows"]:
        """Each value's cell, below N_CELLS. The points count down from above the bins."""
        xp = namespace(values)
        cells = (values != values).view(np.uint8) * (N_CELLS - 1)
        for cut in self.cuts[:-1]:
            cells += (values > cut).view(np.uint8)
        for place, point in enumerate(self.points):
            cells = xp.maximum(cells, (values == point).view(np.uint8) * (MAX_BINS - place))
        return cells
