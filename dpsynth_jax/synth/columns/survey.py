"""The first pass: the number of rows, where it is private, and each column's precision."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Key

from dpsynth_jax.privacy import Cost, Neighbours, Sensitivity, Spending, measure
from dpsynth_jax.pytree import pytree
from dpsynth_jax.table.domain import Domain, Lattice
from dpsynth_jax.table.driver import apart, count_rows, histogram, sum_rows
from dpsynth_jax.table.rows import Table

ROW_COUNT_SHARE = 0.02
# If every column votes. A vote has a clear winner, so it can be far noisier than a histogram.
VOTE_SHARE = 0.12
SIGNIFICANT = 1e-3


@pytree
class Survey:
    lattice: Lattice
    n_rows: Float64[Array, ""]
    n_rows_variance: Float64[Array, ""]
    remaining: Cost
    spending: dict[str, Spending]


def _votes(chunk: Table, voters: np.ndarray, per_unit: Array) -> Array:
    """Each row votes once in each column, for the coarsest lattice on which its value lies."""
    values = chunk.values if len(voters) == len(chunk.values) else apart(chunk.values[voters])
    error = apart(chunk.domain.float_error[voters, None])
    size = per_unit.shape[1]
    vote = jnp.full(values.shape, size - 1, jnp.int32)
    for index in reversed(range(size - 1)):
        scaled = values * per_unit[:, index, None]
        vote = jnp.where(abs(scaled - jnp.rint(scaled)) <= error * abs(scaled), index, vote)
    # Zero lies on every lattice, so it says nothing.
    return histogram(vote, chunk.valid & jnp.isfinite(values) & (values != 0), size)


def _elect(votes: Array, threshold: Array) -> Array:
    """The finest lattice with a significant vote, or the finest of all without one."""
    size = votes.shape[1]
    finest = jnp.where(votes > threshold, jnp.arange(size), -1).max(axis=1)
    return jnp.where(finest < 0, size - 1, finest)


def survey(key: Key[Array, ""], table: Table, cost: Cost, neighbours: Neighbours) -> Survey:
    domain: Domain = table.domain
    n_columns, n_lattices = domain.lattices.first.shape
    voters = np.flatnonzero(domain.flags("votes_on_precision"))
    n_rows, variance = count_rows(table), jnp.float64(0)

    # One call of the sampler serves both: a row for each voter, and a last one for the count.
    parts = [(VOTE_SHARE / n_columns, *neighbours.histogram)] * len(voters)
    per_unit = domain.lattices.points_per_unit[voters]
    sums = [sum_rows(lambda chunk: _votes(chunk, voters, per_unit), table)] if len(voters) else []
    if neighbours.hides_row_count:
        parts.append((ROW_COUNT_SHARE, *neighbours.single_count))
        sums.append(jnp.zeros((1, n_lattices), jnp.int64).at[0, 0].set(n_rows))
    chosen, spending = jnp.zeros(n_columns, jnp.int64), {}
    shares, l1, l2 = np.reshape(parts, (-1, 3)).T[..., None]
    if parts:
        noisy = measure(key, jnp.concatenate(sums), Sensitivity(l1, l2), cost * shares)
        if len(voters):
            votes = jax.tree.map(lambda leaf: leaf[: len(voters)], noisy)
            chosen = chosen.at[voters].set(_elect(votes.value, votes.noise.tail(SIGNIFICANT)))
            spending["decimal places"] = votes.spending
        if neighbours.hides_row_count:
            count = jax.tree.map(lambda leaf: leaf[-1, 0], noisy)
            n_rows, variance = count.value, count.noise.variance
            spending["row count"] = count.spending

    lattice = jax.tree.map(lambda a: jnp.take_along_axis(a, chosen[:, None], 1), domain.lattices)
    remaining = cost * (1 - shares.sum())
    return Survey(lattice, n_rows.astype(jnp.float64), variance, remaining, spending)
