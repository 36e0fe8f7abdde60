"""Measure every area in one pass, and fit a model for each.

For each column, the counts of all areas form one histogram over (area, cell). A row lies in at
most one of its entries, so all areas together cost what one does: parallel composition. A replaced
row leaves one entry and enters another, in the same area or not, and a person's rows may lie in
any areas; `Neighbours.histogram` covers both. The columns share the cost equally.
"""

import dataclasses
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float32, Float64, Int64, Key

from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import (
    Cost,
    Measurement,
    Neighbours,
    Spending,
    calibrate,
    measure,
    total_cost,
)
from dpsynth_jax.privacy.accounting import Scalar
from dpsynth_jax.pytree import pytree
from dpsynth_jax.synth import marginals
from dpsynth_jax.synth.areas.cells import AreaCells, check_size, plan_cells
from dpsynth_jax.synth.areas.pooling import estimate_shares, estimate_sizes
from dpsynth_jax.synth.areas.raking import POOL_ROWS, rake
from dpsynth_jax.synth.columns.fit import check_weights
from dpsynth_jax.table import Table
from dpsynth_jax.table.driver import count_rows

# A synthesizer's `sample(key, model, n)`.
Sample = Callable[[Array, Any, int], Table]

# The national model is about as hard to measure as this many areas. Only `marginals` has a pure
# cost, and it measures little that the areas do not.
NATIONAL_EFFORT, PURE_EFFORT = 30, 2
MIN_SHARE, MAX_SHARE = 0.1, 0.8
# An area shows little of its own until it has this many times the noise of a single histogram.
TELLING_SIZE = 30
UNLISTED_SDS = 6
NOISE_PIECE = 2**18
VARIANCES = 1e-4, 1e24


@pytree
class Areas:
    """A row for each area, and a column for each of `cells`. All of it is public or noised.

    `counts` is raw, with the cost of one column. `shares` are pooled, and add up to 1 within each
    column. National rows chosen by `tilts` have the shares `chosen`, which come close to them.
    """

    cells: AreaCells
    counts: Measurement
    sizes: Float64[Array, " areas"]
    size_sd: Float64[Array, ""]
    shares: Float64[Array, "areas cells"]
    tilts: Float32[Array, "areas cells"]
    chosen: Float32[Array, "areas cells"]
    spending: dict[str, Spending]


@pytree
class ByArea:
    """A whole release: a synthesizer's national model, and the areas on top of it."""

    national: Any
    areas: Areas

    @property
    def spending(self) -> dict[str, Spending]:
        return self.national.spending | self.areas.spending


def national_share(
    n_rows: Scalar | None, n_areas: int, cost: Cost, neighbours: Neighbours = Neighbours.REPLACE
) -> Float64[Array, ""]:
    """The part of `cost` for the national model. `n_rows` is public, noised, or None if unknown.

    It minimises the sum of two errors that each fall with their part of the budget. Areas too
    small to show through the noise gain little from theirs, and leave more to the nation.
    """
    require_x64()
    effort = jnp.float64(n_areas / (PURE_EFFORT if cost.pure else NATIONAL_EFFORT))
    if n_rows is not None:
        telling = TELLING_SIZE**2 * calibrate(neighbours.histogram, cost).variance
        effort /= 1 + jnp.nan_to_num(telling) / jnp.maximum(n_rows / n_areas, 1e-3) ** 2
    return (1 / (1 + effort ** (1 / 2 if cost.pure else 2 / 3))).clip(MIN_SHARE, MAX_SHARE)


def unlisted_share(areas: Areas, n_rows: Scalar) -> Float64[Array, ""]:
    """The share of the nation's `n_rows` in no listed area, or 0 if noise could explain it."""
    gap = n_rows - areas.sizes.sum()
    sd = areas.size_sd * (len(areas.sizes) + NATIONAL_EFFORT) ** 0.5
    return (gap > UNLISTED_SDS * sd + 0.5) * gap / n_rows


def _measure(key: Array, counts: Int64[Array, "..."], each: Cost, neighbours: Neighbours) -> Any:
    """Noise is independent between counts, so drawing it in pieces only bounds the memory."""
    n_pieces = -(-counts.size // NOISE_PIECE)
    pieces = jnp.pad(counts.ravel(), (0, -counts.size % n_pieces)).reshape(n_pieces, -1)
    noisy = jax.lax.map(
        lambda piece: measure(piece[0], piece[1], neighbours.histogram, each).value,
        (jax.random.split(key, n_pieces), pieces),
    )
    noisy = noisy.ravel()[: counts.size].reshape(counts.shape)
    return Measurement(noisy, calibrate(neighbours.histogram, each), each)


def _check_table(table: Table, neighbours: Neighbours, n_areas: int) -> None:
    if table.areas is None:
        raise InputError("The table has no `areas`: each row's index in the list of areas, or -1.")
    if table.areas.shape != table.valid.shape or not jnp.issubdtype(table.areas.dtype, jnp.integer):
        raise InputError("The table's `areas` must hold an integer for each row, padding included.")
    check_weights(table, neighbours)
    check_size(len(table.domain.shapes), n_areas)


@functools.partial(jax.jit, static_argnames=("neighbours", "n_areas", "sample"))
def spend(
    key: Key[Array, ""],
    table: Table,
    national: Any,
    cost: Cost,
    neighbours: Neighbours,
    n_areas: int,
    sample: Sample,
) -> Areas:
    """Spend `cost` on all areas, in one pass. `sample` draws rows from the `national` model."""
    require_x64()
    _check_table(table, neighbours, n_areas)
    noise_key, pool_key = jax.random.split(key)
    cells = AreaCells.cut(national.columns, plan_cells(table.domain.shapes, n_areas))
    each = cost / cells.layout.n_columns
    counts = _measure(noise_key, cells.count(table, n_areas), each, neighbours)

    noisy = counts.value.astype(float)
    variance = jnp.nan_to_num(counts.noise.variance, nan=jnp.inf).clip(*VARIANCES)
    sizes, size_sd = estimate_sizes(cells, noisy, variance)
    # Shares stray by chance as those of so many rows do, not of so many units of weight.
    row = neighbours.weight or 1
    shares = estimate_shares(cells, noisy / row, sizes / row, variance / row**2)
    tilts, chosen = rake(cells, shares, cells.of(sample(pool_key, national, POOL_ROWS).values))
    spending = {"area histograms": Spending(cost, counts.noise.scale, counts.spending.mechanism)}
    return Areas(cells, counts, sizes, size_sd, shares, tilts, chosen, spending)


def fit(
    key: Key[Array, ""],
    table: Table,
    epsilon: Scalar = 1.0,
    delta: Scalar = 1e-6,
    *,
    method: ModuleType,
    n_areas: int,
    rho: Scalar = None,
    neighbours: str | Neighbours = "replace",
    **options: Any,
) -> ByArea:
    """Share the budget between the areas and a national model from `method`, such as `copula`.

    `options` go to the method's `spend`. It makes the method's passes and one more. Weights are
    held to the cap of `neighbours`; holding each person to its `rows` is left to the caller.
    """
    require_x64()
    cost = total_cost(epsilon, delta, rho, pure=method is marginals)
    relation = neighbours if isinstance(neighbours, Neighbours) else Neighbours(neighbours)
    _check_table(table, relation, n_areas)
    if table.weights is not None:
        table = dataclasses.replace(table, weights=table.weights.clip(0, relation.weight))
    n_rows = None if relation.hides_row_count else count_rows(table)
    share = national_share(n_rows, n_areas, cost, relation)
    national_key, areas_key = jax.random.split(key)
    national = method.spend(national_key, table, cost * share, relation, **options)
    local = spend(areas_key, table, national, cost * (1 - share), relation, n_areas, method.sample)
    return ByArea(national, local)
