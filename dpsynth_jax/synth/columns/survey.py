"""The first pass: the number of rows, where it is private, and each column's precision."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Key

from dpsynth_jax.privacy import Cost, Measurement, Neighbours, Sensitivity, Spending, measure
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table.domain import Domain, Lattice
from dpsynth_jax.table.driver import apart, count_rows, histogram, sum_rows
from dpsynth_jax.table.rows import Table
from dpsynth_jax.table.text import MICROSECONDS_A_DAY

ROW_COUNT_SHARE = 0.02
# If every column votes. A vote has a clear winner, so it can be far noisier than a histogram.
VOTE_SHARE = 0.12
# A vote that noise reaches this rarely counts; beside a far larger one, it must be CERTAIN.
SIGNIFICANT, CERTAIN, RIVAL_SHARE = 1e-3, 1e-7, 0.1
# Whole numbers, cents, and a datetime's seconds and days. They start ahead, by a few noise scales.
USUAL_POINTS_PER_UNIT, HEAD_START = (1, 100, 1e-6, 1 / MICROSECONDS_A_DAY), 2
# Rounding to a lattice of this many points does less harm than noise that hides the vote.
HARMLESS_POINTS = 256


@pytree
class Survey:
    lattice: Lattice
    n_rows: Float64[Array, ""]
    n_rows_variance: Float64[Array, ""]
    remaining: Cost
    spending: dict[str, Spending]


def _votes(chunk: Table, voters: np.ndarray, per_unit: Array, least_error: Array) -> Array:
    """Each row votes once in each column, for the coarsest lattice on which its value lies."""
    values = chunk.values if len(voters) == len(chunk.values) else apart(chunk.values[voters])
    error = apart(chunk.domain.float_error[voters, None])
    # A difference of prices is off by the last bits of its terms, however small it is itself.
    tolerance = jnp.maximum(error * abs(values), least_error)
    size = per_unit.shape[1]
    vote = jnp.full(values.shape, size - 1, jnp.int32)
    for index in reversed(range(size - 1)):
        scaled = values * per_unit[:, index, None]
        is_on = abs(scaled - jnp.rint(scaled)) <= tolerance * per_unit[:, index, None]
        vote = jnp.where(is_on, index, vote)
    # Zero lies on every lattice, so it says nothing.
    return histogram(vote, chunk.valid & jnp.isfinite(values) & (values != 0), size)


def _elect(votes: Measurement, lattices: Lattice) -> Array:
    """The finest lattice with a significant vote, or else the likeliest of the harmless ones."""
    counts, noise, index = votes.value, votes.noise, np.arange(votes.value.shape[1])
    rival = RIVAL_SHARE * counts.max(axis=1, keepdims=True)
    is_significant = counts > rival.clip(noise.tail(SIGNIFICANT), noise.tail(CERTAIN))
    finest = jnp.where(is_significant, index, -1).max(axis=1)

    steps = lattices.points_per_unit[..., None] / np.array(USUAL_POINTS_PER_UNIT)
    is_usual = (abs(steps - 1) < 1e-9).any(axis=2)
    is_harmless = (lattices.last - lattices.first >= HARMLESS_POINTS) | (index == index[-1])
    scores = jnp.where(is_harmless, counts + HEAD_START * noise.scale * is_usual, -jnp.inf)
    return jnp.where(finest < 0, scores.argmax(axis=1), finest)


def survey(key: Key[Array, ""], table: Table, cost: Cost, neighbours: Neighbours) -> Survey:
    domain: Domain = table.domain
    n_columns, n_lattices = domain.lattices.first.shape
    voters = np.flatnonzero(domain.flags("votes_on_precision"))
    n_rows, variance = count_rows(table), jnp.float64(0)

    # One call of the sampler serves both: a row for each voter, and a last one for the count.
    parts = [(VOTE_SHARE / n_columns, *neighbours.histogram)] * len(voters)
    candidates = jax.tree.map(lambda a: a[voters], domain.lattices)
    per_unit = candidates.points_per_unit
    largest = jnp.maximum(abs(candidates.first), abs(candidates.last))[:, -1:] / per_unit[:, -1:]
    statistic = functools.partial(
        _votes, voters=voters, per_unit=per_unit, least_error=largest * 2.0**-52
    )
    sums = [sum_rows(statistic, table)] if len(voters) else []
    if neighbours.hides_row_count:
        parts.append((ROW_COUNT_SHARE, *neighbours.single_count))
        sums.append(jnp.zeros((1, n_lattices), jnp.int64).at[0, 0].set(n_rows))
    chosen, spending = jnp.zeros(n_columns, jnp.int64), {}
    shares, l1, l2 = np.reshape(parts, (-1, 3)).T[..., None]
    if parts:
        noisy = measure(key, jnp.concatenate(sums), Sensitivity(l1, l2), cost * shares)
        if len(voters):
            votes = jax.tree.map(lambda leaf: leaf[: len(voters)], noisy)
            chosen = chosen.at[voters].set(_elect(votes, candidates))
            spending["decimal places"] = votes.spending
        if neighbours.hides_row_count:
            count = jax.tree.map(lambda leaf: leaf[-1, 0], noisy)
            n_rows, variance = count.value, count.noise.variance
            spending["row count"] = count.spending

    lattice = jax.tree.map(lambda a: jnp.take_along_axis(a, chosen[:, None], 1), domain.lattices)
    remaining = cost * (1 - shares.sum())
    return Survey(lattice, n_rows.astype(jnp.float64), variance, remaining, spending)
