"""Count each column on a partition that is refined, level by level, where the rows are.

At each level a row falls in exactly one leaf of each column, so every column's counts are one
histogram. Each column has a budget of its own, and divides it among the levels as its noisy
counts suggest. It always spends exactly that budget, and both pure DP and zCDP compose under such
adaptive choices (Rogers et al., 2016; Feldman and Zrnic, 2021).
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64, Int32, Int64, Key

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.privacy import Cost, Measurement, Neighbours, Spending, calibrate, measure
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth.columns import denoise, partition
from dpsynth_jax.synth.columns.leaves import MISSING, Columns, widths_of
from dpsynth_jax.synth.columns.partition import Leaves
from dpsynth_jax.synth.columns.survey import Survey, survey
from dpsynth_jax.synth.columns.tally import run_levels
from dpsynth_jax.table.domain import Domain
from dpsynth_jax.table.rows import Table

CAPACITY = 1_024
MAX_BINS = 65_000
MAX_LEVELS = 12
FIRST_LEVEL_SHARE, SECOND_LEVEL_SHARE, MAX_LEVEL_SHARE = 0.5, 0.5, 0.6
# For sharing the budget, a column that needs several levels counts as this many cells.
REFINED_CELLS, MAX_WEIGHED_CELLS = 96, 40
# Missing cells that nobody declared show only if noise alone would rarely make as many.
UNDECLARED_MISSING = 1e-6
UNMEASURED = 1e60


@pytree
class Levels:
    """`starts` are the children of `leaves` that the next level counts, at cost `planned`."""

    level: Int32[Array, ""]
    leaves: Leaves
    starts: Int64[Array, "columns leaves"]
    parent: Int32[Array, "columns leaves"]
    planned: Float64[Array, " columns"]
    remaining: Float64[Array, " columns"]
    first: Int64[Array, "columns leaves"]
    spent: Float64[Array, "levels columns"]

    @property
    def unfinished(self) -> Array:
        return (self.level < MAX_LEVELS) & (self.planned > 0).any()


def check_bins(n_bins: object) -> None:
    if n_bins is not None:
        check_count("n_bins", n_bins, 1, MAX_BINS)


def check_weights(table: Table, neighbours: Neighbours) -> None:
    if table.weights is not None and neighbours.weight is None:
        raise InputError("A table with weights needs `Neighbours` that state their cap.")


def _capacity(domain: Domain, n_bins: int | None) -> int:
    numeric = n_bins or CAPACITY - 8
    return max(numeric if shape.size is None else shape.size for shape in domain.shapes) + 8


def _start(domain: Domain, surveyed: Survey, neighbours: Neighbours, n_bins: int | None) -> Levels:
    cost, capacity = surveyed.remaining, _capacity(domain, n_bins)
    first, last = surveyed.lattice.first[:, 0], surveyed.lattice.last[:, 0]
    size, labelled, n_columns = last - first + 1, domain.flags("labelled"), len(first)

    typical = calibrate(neighbours.histogram, cost * (1 / n_columns))
    n_cells = partition.cells_for(surveyed.n_rows / jnp.sqrt(typical.variance))
    is_final = labelled | (size <= 3 * n_cells) | (n_bins is not None)
    n_even = jnp.where(labelled, size, n_bins or size)
    starts = jax.vmap(partition.even_cells, (0, 0, 0, None))(first, last, n_even, capacity)
    if n_bins is None and not labelled.all():
        graded = jax.vmap(partition.graded_cells, (0, 0, None, None))
        starts = jnp.where(is_final[:, None], starts, graded(first, last, n_cells, capacity))

    # These powers of the number of cells minimise the columns' total absolute error.
    cells = jnp.where(is_final, jnp.minimum(n_even, MAX_WEIGHED_CELLS), REFINED_CELLS)
    weight = cells.astype(float) ** (1 / 2 if cost.pure else 2 / 3)
    budget = cost.amount * weight / weight.sum()
    share = jnp.where(is_final, 1, FIRST_LEVEL_SHARE)
    zeros = jnp.zeros(starts.shape)
    return Levels(
        level=jnp.int32(0),
        leaves=Leaves(starts, zeros, zeros + UNMEASURED, zeros > 0),
        starts=starts,
        parent=jnp.broadcast_to(np.arange(capacity, dtype=np.int32), starts.shape),
        planned=budget * share,
        remaining=budget * (1 - share),
        first=jnp.zeros_like(starts),
        spent=jnp.zeros((MAX_LEVELS, n_columns)),
    )


def _next_share(leaves: Leaves, branches: Array, level: Array, sd: Array, pure: bool) -> Array:
    """The share of its remaining budget, which would buy noise `sd`, that a column spends next."""
    is_split = branches > 1
    child_width = jnp.where(is_split, widths_of(leaves.starts) / branches.clip(min=1), 1).max()
    levels = 1 + jnp.ceil(jnp.log2(child_width) / np.log2(partition.SPIKE_BRANCHES))
    largest = jnp.where(is_split, leaves.estimate, 1).max()
    to_follow_largest = (10 * sd / largest) ** (1 if pure else 2)
    least = jnp.where(level == 0, SECOND_LEVEL_SHARE, to_follow_largest.clip(max=MAX_LEVEL_SHARE))
    return jnp.where(level == MAX_LEVELS - 2, 1, jnp.maximum(1 / levels, least))


def _variance(neighbours: Neighbours, amount: Array, pure: bool) -> Array:
    variance = calibrate(neighbours.histogram, Cost(amount, pure)).variance
    return jnp.where(amount > 0, variance, UNMEASURED).clip(denoise.MIN_VARIANCE, UNMEASURED)


def _update(
    key: Array, state: Levels, sums: Array, n_rows: Array, neighbours: Neighbours, pure: bool
) -> Levels:
    noisy = measure(key, sums, neighbours.histogram, Cost(state.planned[:, None], pure)).value
    variance = _variance(neighbours, state.planned, pure)
    leaves = jax.vmap(denoise.absorb)(
        state.leaves, state.starts, state.parent, noisy.astype(float), variance
    )
    # A column with no budget left is not split.
    closed = dataclasses.replace(leaves, settled=leaves.settled | (state.remaining <= 0)[:, None])
    is_first = state.level == 0
    branches = jax.vmap(partition.choose_branches, (0, None, None))(closed, n_rows, is_first)
    sd = jnp.sqrt(_variance(neighbours, state.remaining, pure))
    share = jax.vmap(_next_share, (0, 0, None, 0, None))(leaves, branches, state.level, sd, pure)
    return Levels(
        state.level + 1,
        leaves,
        *jax.vmap(partition.split)(leaves.starts, branches),
        planned=state.remaining * share,
        remaining=state.remaining * (1 - share),
        first=jnp.where(is_first, noisy, state.first),
        spent=state.spent.at[state.level].set(state.planned),
    )


def _row_count(surveyed: Survey, starts: Array, first: Measurement) -> Array:
    """Each column's first counts add up to the number of rows too, which sharpens the survey's."""
    used = (widths_of(starts) > 0).at[:, MISSING].set(True)
    variance = (used.sum(axis=1) * first.noise.variance[:, 0]).clip(min=denoise.MIN_VARIANCE)
    weight = surveyed.n_rows_variance / variance
    return (surveyed.n_rows + weight @ (first.value * used).sum(axis=1)) / (1 + weight.sum())


def fit_columns(
    key: Key[Array, ""], table: Table, cost: Cost, neighbours: Neighbours, n_bins: int | None = None
) -> Columns:
    """Spend `cost` on each column's distribution. `n_bins` asks for bins of equal width instead."""
    check_weights(table, neighbours)
    domain, pure = table.domain, cost.pure
    keys = jax.random.split(key, 1 + MAX_LEVELS)
    surveyed = survey(keys[0], table, cost, neighbours)
    start = _start(domain, surveyed, neighbours, n_bins)
    update = functools.partial(_update, n_rows=surveyed.n_rows, neighbours=neighbours, pure=pure)
    end = run_levels(keys[1:], start, table, surveyed.lattice, update)

    first_cost = Cost(start.planned[:, None], pure)
    first = Measurement(end.first, calibrate(neighbours.histogram, first_cost), first_cost)
    n_rows = surveyed.n_rows
    if neighbours.hides_row_count:
        n_rows = _row_count(surveyed, start.starts, first)
    n_rows = jnp.where(n_rows > 1, n_rows, 1)

    outside, nullable = end.leaves.estimate[:, MISSING], domain.flags("nullable")
    sd = jnp.sqrt(end.leaves.variance[:, MISSING])
    is_clear = outside > neighbours.reach + first.noise.tail(UNDECLARED_MISSING)[:, 0]
    is_likely = domain.declared & (outside > denoise.FAINT_SDS * sd)
    missing = jnp.where(nullable & (is_clear | is_likely), outside, 0)
    filled = jnp.where(~nullable & domain.declared & is_clear, outside, 0)
    counts = jax.vmap(denoise.clean, (0, None, 0, 0, 0))(
        end.leaves, n_rows, domain.flags("labelled"), missing, filled
    )
    spent = Cost(end.spent, pure)
    histograms = Spending(
        spent, calibrate(neighbours.histogram, spent).scale, first.spending.mechanism
    )
    return Columns(
        domain=domain,
        lattice=surveyed.lattice,
        starts=end.leaves.starts,
        counts=counts,
        n_rows=n_rows,
        outside=jnp.where(is_clear, outside, 0),
        first_starts=start.starts,
        first_counts=first,
        spending=surveyed.spending | {"column histograms": histograms},
    )
