"""Each column by itself: distances between its two distributions, and errors in its moments."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.ordered import Sorted, count_below, in_order, kolmogorov_smirnov
from dpsynth_jax.evaluate.rows import Rows, metric, namespace, tally
from dpsynth_jax.pytree import pytree

HELLINGER_BINS = 20


@pytree
class Univariate:
    """NaN where a metric does not apply. Missing cells count only in the last two."""

    ks_stat: Float64[Array, " columns"]
    hellinger: Float64[Array, " columns"]
    mean_rel_err: Float64[Array, " columns"]
    sd_rel_err: Float64[Array, " columns"]
    missing_synth: Float64[Array, " columns"]
    missing_orig: Float64[Array, " columns"]


@metric
def univariate(synth: Rows, orig: Rows) -> Univariate:
    """For labels, `hellinger` is the root of the base-2 Jensen-Shannon divergence."""
    xp, sides = orig.xp, (synth, orig)
    n_rows = xp.stack([side.count for side in sides])
    numbers, labels = np.flatnonzero(np.equal(orig.sizes, 0)), np.flatnonzero(orig.sizes)

    def of_numbers(a: Array, b: Array) -> Array:
        return _of_numbers(in_order(a, synth.valid), in_order(b, orig.valid), n_rows)

    def of_labels(index: int) -> Array:
        counts = [tally(side.columns[index], side.valid, side.sizes[index] + 1) for side in sides]
        return _of_labels(xp.stack(counts))[None]

    parts = orig.side_by_side(of_labels, labels.tolist())
    if numbers.size:
        parts.append(orig.each(of_numbers, *([side.columns[j] for j in numbers] for side in sides)))
    return Univariate(*xp.concatenate(parts)[np.argsort(np.append(labels, numbers))].T)


def relative_error(value: Any, truth: Any) -> Array:
    """NaN where the truth is 0 and the value is not."""
    xp = namespace(truth)
    return xp.where(value == truth, 0, abs(value - truth) / xp.where(truth, abs(truth), np.nan))


def _unless_empty(distance: Array, n: Array) -> Array:
    """A column with no cells is as far as can be from one that has some."""
    return namespace(n).where(n.all(), distance, n.any())


def _of_numbers(synth: Sorted, orig: Sorted, n_rows: Array) -> Array:
    xp, sides = namespace(orig), (synth, orig)
    n = xp.stack([count_below(side, np.nan) for side in sides])
    lower = xp.fmin(synth[0], orig[0])
    span = xp.fmax(synth[n[0] - 1], orig[n[1] - 1]) - lower
    edges = lower + span / HELLINGER_BINS * np.arange(1, HELLINGER_BINS)

    def describe(ordered: Sorted, n: Array) -> tuple:
        shares = xp.diff(count_below(ordered, edges), prepend=0, append=n) / n
        # About the median and in units of the range, nothing cancels or overflows.
        centre, unit = ordered[n // 2], xp.maximum(ordered[n - 1] - ordered[0], 1e-300)
        scaled, present = ordered - centre, ordered == ordered
        scaled *= 1 / unit
        mean = scaled.sum(where=present) / n
        scaled *= scaled
        variance = (scaled.sum(where=present) - n * mean**2) / (n - 1)
        return xp.sqrt(shares), centre + mean * unit, xp.sqrt(variance) * unit

    roots, means, sds = zip(*map(describe, sides, n), strict=True)
    hellinger = xp.sqrt(xp.square(roots[0] - roots[1]).sum() / 2)
    distances = (
        _unless_empty(d, n) for d in (kolmogorov_smirnov(synth, n[0], orig, n[1]), hellinger)
    )
    return xp.stack([*distances, relative_error(*means), relative_error(*sds), *(1 - n / n_rows)])


def _of_labels(counts: Float64[Array, "2 labels+1"]) -> Array:
    xp, n = namespace(counts), counts[:, :-1].sum(axis=1)
    shares = counts[:, :-1] / n[:, None]
    divergence = (shares * xp.log2(shares / shares.mean(axis=0))).sum(where=shares > 0) / 2
    distance = _unless_empty(xp.sqrt(xp.maximum(divergence, 0)), n)
    return xp.array([np.nan, distance, np.nan, np.nan, *(counts[:, -1] / counts.sum(axis=1))])
