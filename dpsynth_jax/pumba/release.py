"""The curator's side: the sums that the models read, released through `privacy/`.

A row with a missing value is left out, so the number of rows in a release is always a noisy one.
Values out of bounds are clamped.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from dpsynth_jax import privacy
from dpsynth_jax.errors import InputError
from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy import Cost, Neighbours, Spending
from dpsynth_jax.pumba import linalg
from dpsynth_jax.pumba.moment_support import triangle_positions
from dpsynth_jax.pumba.noise import Gaussian, Laplace, Noise
from dpsynth_jax.pumba.posterior import Posterior
from dpsynth_jax.pumba.regression import Bounds, as_bounds, infer_regression
from dpsynth_jax.pumba.tables import infer_table

# Grid steps in one row's largest product. Sums then stay exact up to 2^36 rows.
GRID = 2**26
CHUNK_ROWS = 2048
# The part of a regression's budget that buys its sandwich covariance.
RESIDUAL_SHARE = 0.1
# Residuals are clamped no nearer than this many sds, and further out while the noise that this
# costs stays under a set share of their sum of squares. So the clamp vanishes as rows are added.
LEAST_CLAMP_SDS = 3.0
RESIDUAL_NOISE_SHARE = 0.05


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MomentRelease:
    """The arguments of `infer_regression`, all fit to publish, and what they cost."""

    moments: Float[Array, "size size"]
    noise: Noise
    bounds: tuple[Array, Array]
    origin: Float[Array, " columns"]
    residual_moments: Float[Array, "parameters parameters"] | None
    spending: dict[str, Spending]

    def infer(self, key: Array, n_draws: int = 1000, **options: Any) -> Posterior:
        return infer_regression(
            key,
            self.moments,
            None,
            self.noise,
            n_draws,
            bounds=self.bounds,
            origin=self.origin,
            binary=True,
            residual_moments=self.residual_moments,
            **options,
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TableRelease:
    """The arguments of `infer_table`, all fit to publish, and what they cost."""

    counts: Array
    noise: Noise
    spending: dict[str, Spending]

    def infer(
        self,
        key: Array,
        estimand: Callable[[Array], Any] | None = None,
        n_draws: int = 1000,
        **options: Any,
    ) -> Posterior:
        return infer_table(key, self.counts, None, self.noise, estimand, n_draws, **options)


def noise_of(measurement: privacy.Measurement, unit: ArrayLike = 1.0) -> Noise:
    """The noise on a measurement, for an analyst who counts one of its steps as `unit`."""
    law = Laplace if isinstance(measurement.noise, privacy.DiscreteLaplace) else Gaussian
    return law(measurement.noise.scale * unit)


def cost_of(epsilon: Any, delta: float, rho: Any) -> Cost:
    return privacy.total_cost(epsilon, delta, rho, pure=delta == 0)


def release_mean(
    key: Array,
    values: Any,
    bounds: Bounds,
    epsilon: Any = 1.0,
    delta: float = 0.0,
    *,
    rho: Any = None,
    neighbours: str = "replace",
) -> MomentRelease:
    """Release what the mean of `values` needs. The arguments are those of `release_regression`."""
    nothing = np.zeros((*np.shape(values)[:1], 0))
    return release_regression(
        key, nothing, values, bounds, epsilon, delta, rho=rho, neighbours=neighbours
    )


def release_regression(
    key: Array,
    predictors: Any,
    response: Any,
    bounds: Bounds,
    epsilon: Any = 1.0,
    delta: float = 0.0,
    *,
    rho: Any = None,
    neighbours: str = "replace",
    sandwich: bool = True,
) -> MomentRelease:
    """Release what a linear regression needs, from rows of predictors and their responses.

    `bounds` are public, with the response's last. The noise is Laplace if `delta` is 0 and no `rho`
    is given, and otherwise Gaussian. `sandwich=False` releases the moment matrix alone, whose
    intervals hold only if the errors' variance is constant.
    """
    require_x64()
    predictors, response = jnp.asarray(predictors, float), jnp.asarray(response, float)
    if response.ndim != 1 or predictors.ndim != 2 or len(predictors) != len(response):
        raise InputError(
            "The response must be a vector and the predictors a matrix with as many rows, "
            f"not of shapes {response.shape} and {predictors.shape}."
        )
    columns = jnp.column_stack([predictors, response])
    lower, upper = as_bounds(bounds, columns.shape[1])
    sandwich = sandwich and predictors.shape[1] > 0
    cost = cost_of(epsilon, delta, rho)
    return _release_moments(key, columns, lower, upper, cost, Neighbours(neighbours), sandwich)


@jax.jit(static_argnames=["neighbours", "sandwich"])
def _release_moments(
    key: Array,
    columns: Array,
    lower: Array,
    upper: Array,
    cost: Cost,
    neighbours: Neighbours,
    sandwich: bool,
) -> MomentRelease:
    # Sums about the midpoints have a fraction of the sensitivity of sums about a bound.
    origin, reach = lower / 2 + upper / 2, upper / 2 - lower / 2
    complete = ~jnp.isnan(columns).any(1, keepdims=True)
    scaled = (jnp.clip(columns, lower, upper) - origin) / reach
    rows = jnp.where(complete, jnp.pad(scaled, ((0, 0), (1, 0)), constant_values=1), 0)
    units = jnp.outer(jnp.append(1.0, reach), jnp.append(1.0, reach))

    moments_key, residuals_key = jax.random.split(key)
    share = RESIDUAL_SHARE if sandwich else 0.0
    moments, noise, spent = _measure_products(moments_key, rows, cost * (1 - share), neighbours)
    spending, residual_moments = {"sums of products": spent}, None
    if sandwich:
        coming = privacy.calibrate(neighbours.weighted_products(len(origin), GRID), cost * share)
        sds = jnp.sqrt(noise.variance[0, 1]), jnp.sqrt(coming.variance) / GRID
        slopes, clamp = _pilot_fit(moments, *sds)
        residuals = rows[:, -1] - jnp.matmul(rows[:, :-1], slopes, precision="highest")
        scores = rows[:, :-1] * jnp.clip(residuals / clamp, -1, 1)[:, None]
        products, _, spent = _measure_products(residuals_key, scores, cost * share, neighbours)
        spending["sums of residual products"] = spent
        residual_moments = products * clamp**2 * units[:-1, :-1] * units[-1, -1]
    noise = jax.tree.map(lambda scale: scale * units, noise)
    return MomentRelease(moments * units, noise, (lower, upper), origin, residual_moments, spending)


def _pilot_fit(moments: Array, noise_sd: Array, next_sd: Array) -> tuple[Array, Array]:
    """Coefficients and a clamp for their residuals, from the noisy moments alone."""
    matrix = linalg.floor_eigenvalues(moments, noise_sd)
    slopes = jnp.linalg.solve(matrix[:-1, :-1], matrix[:-1, -1])
    squares = matrix[-1, -1] - (slopes * matrix[:-1, -1]).sum()
    variance = (squares + 2 * noise_sd * (1 + (slopes**2).sum())) / matrix[0, 0]
    stretch = jnp.maximum(LEAST_CLAMP_SDS**2, RESIDUAL_NOISE_SHARE * matrix[0, 0] / next_sd)
    # The response's whole range is 2 in these units.
    return slopes, jnp.minimum(jnp.sqrt(variance * stretch), 2)


def product_weights(size: int, pure: bool) -> np.ndarray:
    """Grid steps for each product. Squares get fewer, as they stand once in the matrix."""
    return GRID * np.where(np.equal(*np.triu_indices(size)), 0.5 if pure else math.sqrt(0.5), 1)


def sum_products(rows: Float[Array, "rows size"], pure: bool) -> Array:
    """The upper triangle of the sum of z z', with each row's products rounded to the grid."""
    count, size = rows.shape
    first, second = np.triu_indices(size)
    chunk = max(1, min(count, CHUNK_ROWS))
    rows = jnp.pad(jnp.clip(jnp.nan_to_num(rows), -1, 1), ((0, -count % chunk), (0, 0)))

    def add(sums: Array, z: Array) -> tuple[Array, None]:
        products = z.T[first] * z.T[second] * product_weights(size, pure)[:, None]
        return sums + jnp.round(products).astype(jnp.int64).sum(1), None

    return lax.scan(add, jnp.zeros(len(first), jnp.int64), rows.reshape(-1, chunk, size))[0]


def _measure_products(
    key: Array, rows: Array, cost: Cost, neighbours: Neighbours
) -> tuple[Array, Noise, Spending]:
    size = rows.shape[1]
    sensitivity = neighbours.weighted_products(size, GRID)
    measured = privacy.measure(key, sum_products(rows, cost.pure), sensitivity, cost)
    positions = triangle_positions(size)
    step = 1 / product_weights(size, cost.pure)[positions]
    spent = dataclasses.replace(measured.spending, scale=measured.noise.scale / GRID)
    return measured.value[positions] * step, noise_of(measured, step), spent


def release_table(
    key: Array,
    codes: Any,
    shape: tuple[int, ...],
    epsilon: Any = 1.0,
    delta: float = 0.0,
    *,
    rho: Any = None,
    neighbours: str = "replace",
) -> TableRelease:
    """Release a contingency table. `codes` has a row for each record and a column for each axis.

    A record with a code outside `shape`, such as pandas' -1 for a missing value, is left out.
    """
    require_x64()
    codes, shape = jnp.asarray(codes), tuple(shape)
    codes = codes[:, None] if codes.ndim == 1 else codes
    if not jnp.issubdtype(codes.dtype, jnp.integer) or codes.shape[1:] != (len(shape),):
        raise InputError(f"codes must be integers, with one column for each axis of {shape}.")
    if not shape or min(shape) < 1:
        raise InputError(f"A table needs at least one level on each axis, not the shape {shape}.")
    return _release_counts(key, codes, shape, cost_of(epsilon, delta, rho), Neighbours(neighbours))


@jax.jit(static_argnames=["shape", "neighbours"])
def _release_counts(
    key: Array, codes: Array, shape: tuple[int, ...], cost: Cost, neighbours: Neighbours
) -> TableRelease:
    cells = jnp.zeros(shape, jnp.int64).at[tuple(codes.astype(jnp.int64).T)]
    counts = cells.add(1, mode="drop", wrap_negative_indices=False)
    measured = privacy.measure(key, counts, neighbours.histogram, cost)
    return TableRelease(measured.value, noise_of(measured), {"counts": measured.spending})
