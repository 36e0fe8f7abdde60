"""Each column by itself: distances between its two distributions, and errors in its moments."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import rel_entr
from jaxtyping import Array, Float64

from dpsynth_jax.evaluate.labels import capacity, count_labels, label_sizes
from dpsynth_jax.evaluate.ordered import Sorted, count_below, kolmogorov_smirnov, sorted_column
from dpsynth_jax.evaluate.running import check_tables, each, namespace, relative_error
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table import Table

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


def univariate(synth: Table, orig: Table) -> Univariate:
    """For labels, `hellinger` is the root of the base-2 Jensen-Shannon divergence."""
    check_tables(synth, orig)
    xp, tables, sizes = namespace(synth, orig), (synth, orig), label_sizes(orig)
    n_rows = xp.stack([xp.count_nonzero(xp.asarray(table.valid)) for table in tables])

    def of_numbers(index: Array) -> Array:
        return _of_numbers(*(sorted_column(xp, table, index) for table in tables), n_rows)

    def of_labels(index: Array) -> Array:
        sides = [(xp.asarray(table.values)[index], table.valid) for table in tables]
        return _of_labels(sides, capacity(int(sizes.max())))

    groups = np.flatnonzero(sizes == 0), np.flatnonzero(sizes)
    parts = [
        each(function, columns, tables)
        for function, columns in zip((of_numbers, of_labels), groups, strict=True)
        if columns.size
    ]
    return Univariate(*xp.concatenate(parts)[np.argsort(np.concatenate(groups))].T)


def _unless_empty(distance: Array, n: Array) -> Array:
    """A column with no cells is as far as can be from one that has some."""
    return jnp.where(n.all(), distance, n.any())


@jax.jit
def _of_numbers(synth: Sorted, orig: Sorted, n_rows: Array) -> Array:
    sides = synth, orig
    n = jnp.stack([count_below(side, jnp.nan) for side in sides])
    lower = jnp.fmin(synth[0], orig[0])
    span = jnp.fmax(synth[n[0] - 1], orig[n[1] - 1]) - lower
    edges = lower + span / HELLINGER_BINS * np.arange(1, HELLINGER_BINS)

    def describe(ordered: Sorted, n: Array) -> tuple:
        shares = jnp.diff(count_below(ordered, edges), prepend=0, append=n) / n
        # About the median and in units of the range, nothing cancels or overflows.
        centre, unit = ordered[n // 2], jnp.maximum(span, 1e-300)
        scaled = jnp.where(jnp.isnan(ordered), 0, (ordered - centre) * (1 / unit))
        mean = scaled.sum() / n
        variance = (jnp.square(scaled).sum() - n * mean**2) / (n - 1)
        return jnp.sqrt(shares), centre + mean * unit, jnp.sqrt(variance) * unit

    roots, means, sds = zip(*map(describe, sides, n), strict=True)
    hellinger = jnp.sqrt(jnp.square(roots[0] - roots[1]).sum() / 2)
    ks = kolmogorov_smirnov(synth, n[0], orig, n[1])
    errors = relative_error(*means), relative_error(*sds)
    return jnp.stack([ks, _unless_empty(hellinger, n), *errors, *(1 - n / n_rows)])


@functools.partial(jax.jit, static_argnames="room")
def _of_labels(sides: list[tuple], room: int) -> Array:
    counts = jnp.stack([count_labels(*side, room) for side in sides]).astype(float)
    n = counts[:, 1:].sum(axis=1)
    shares = counts[:, 1:] / n[:, None]
    divergence = rel_entr(shares, shares.mean(axis=0)).sum() / (2 * np.log(2))
    distance = _unless_empty(jnp.sqrt(jnp.maximum(divergence, 0)), n)
    return jnp.array([jnp.nan, distance, jnp.nan, jnp.nan, *(counts[:, 0] / (counts[:, 0] + n))])
