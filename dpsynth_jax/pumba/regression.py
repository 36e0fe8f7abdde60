"""Linear regression from a noisy moment matrix, and the mean as its case with no predictors."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import checks, linalg
from dpsynth_jax.pumba.distributions import BernsteinVonMises
from dpsynth_jax.pumba.moment_support import MomentSupport, noisy_entries
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.posterior import Options, Posterior, Target, Variant
from dpsynth_jax.pumba.sampler import Analysis, two_step
from dpsynth_jax.pumba.supports import Points

Bounds = tuple[Any, Any]
Covariances = Float[Array, "parameters parameters draws"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LeastSquares(Analysis):
    support: MomentSupport
    origin: Float[Array, " columns"] | None
    residual_moments: Float[Array, "parameters parameters"] | None

    def analyse(self, points: Points) -> BernsteinVonMises:
        matrix = self.support.matrix(points)
        design, projection, root_rss = linalg.split_last(linalg.cholesky(matrix))
        root = linalg.inverse_root(design)
        estimate = linalg.combine(projection, root)
        error_sd = root_rss * lax.rsqrt(matrix[0][0] - len(design))
        bread = linalg.gram(root)
        if self.origin is None and self.residual_moments is None:
            return BernsteinVonMises(estimate, error_sd**2 * bread, linalg.scaled(error_sd, root))

        # The intercept moves from the origin of the sums to that of the data.
        origin = jnp.zeros(len(design)) if self.origin is None else self.origin
        move = jnp.eye(len(design)).at[0, 1:].set(-origin[:-1])
        estimate = (
            jnp.matmul(move, jnp.asarray(estimate), precision="highest").at[0].add(origin[-1])
        )
        moved = linalg.product(move, bread)
        covariance = error_sd**2 * linalg.product(moved, move.T)
        if self.residual_moments is not None:
            units = jnp.append(1.0, self.support.upper - self.support.lower)[:-1]
            units = jnp.outer(units, units)
            meat = linalg.floor_eigenvalues(self.residual_moments / units, 0.0) * units
            covariance = widen(covariance, linalg.product(moved, meat, moved.swapaxes(0, 1)))
        return BernsteinVonMises(estimate, covariance)


def widen(classical: Covariances, sandwich: Covariances) -> Covariances:
    """The sandwich, topped up with the classical covariance wherever its variance is smaller.

    A sandwich is consistent but noisy, and too small as often as too large. The larger of the two
    variances covers whether or not the errors' variance is constant.
    """
    weights = jnp.sqrt(jnp.fmax(1 - jnp.diagonal(sandwich) / jnp.diagonal(classical), 0)).T
    return sandwich + weights[:, None] * weights * classical


def infer_mean(
    key: Array,
    noisy_sums: Any,
    n: ArrayLike | None,
    noise: Noise,
    bounds: Bounds = (0, 1),
    n_draws: int = 1000,
    *,
    origin: ArrayLike | None = None,
    binary: bool = True,
    target: Target = "population",
    variant: Variant = "sampling",
) -> Posterior:
    """The mean of a bounded variable, from noisy sums of x and of x^2 over `n` rows.

    Sums and noise are in the data's units. If `n` is None, a noisy count of rows comes before the
    sums. The other arguments are those of `infer_regression`.
    """
    sums = checks.as_floats("noisy_sums", noisy_sums)
    if sums.shape != (2 + (n is None),):
        wanted = "1, x and x^2" if n is None else "x and x^2"
        raise InputError(f"noisy_sums must be the sums of {wanted}, not of shape {sums.shape}.")
    count = checks.as_row_count(n, 2, "a mean")
    noise = checks.require_positive(checks.as_noise(noise, sums.shape))
    model = _model(count, noise, 1, bounds, origin, binary)
    return two_step(key, sums, noise, model, Options(n_draws, target, variant))


def infer_regression(
    key: Array,
    noisy_moments: Any,
    n: ArrayLike | None,
    noise: Noise,
    n_draws: int = 1000,
    *,
    bounds: Bounds = (0, 1),
    origin: Any = None,
    binary: bool = False,
    residual_moments: Any = None,
    target: Target = "population",
    variant: Variant = "sampling",
) -> Posterior:
    """Least-squares coefficients, intercept first, from a noisy matrix of sums over `n` rows.

    Parameters
    ----------
    noisy_moments
        The symmetric sum of z z' for z = (1, predictors, response), with independent noise on each
        entry of its upper triangle. Its corner is read only if `n` is None.
    n
        The public number of rows, or None if the corner is a noisy count of them.
    noise
        One scale, a matrix of them, or one for each noisy entry of the triangle, row by row.
    bounds
        Public lower and upper limits: two numbers, or two vectors with the response last.
    origin
        What was subtracted from each column before summing, if anything. `bounds` and the
        coefficients stay in the data's own units.
    binary
        Whether some column may take only its two bounds, as a 0/1 variable does. It lifts the cap
        on each sum of squares, which would bias such a column's variance.
    residual_moments
        The noisy sum of r^2 w w' for w = (1, predictors) and r a row's residual. It gives a
        sandwich covariance; without it, the errors' variance is taken to be constant.
    target
        "table" asks for the coefficients of the confidential table itself.
    variant
        "moments" pools means and covariances into a normal, and so needs fewer draws.
    """
    matrix = _as_symmetric("noisy_moments", noisy_moments)
    size = len(matrix)
    if size < 2:
        raise InputError("noisy_moments must be at least 2 by 2: the constant and the response.")
    count = checks.as_row_count(n, size, f"a regression with {size - 1} coefficients")
    if residual_moments is not None:
        residual_moments = _as_symmetric("residual_moments", residual_moments)
        if len(residual_moments) != size - 1:
            raise InputError(f"residual_moments must be {size - 1} by {size - 1}.")

    entries = noisy_entries(size, n is not None)
    noise = checks.as_noise(noise, matrix.shape, entries[0].shape)
    with jax.ensure_compile_time_eval():
        noise = checks.require_positive(jax.tree.map(lambda p: _free_scales(p, entries), noise))
    model = _model(count, noise, size - 1, bounds, origin, binary, residual_moments)
    options = Options(n_draws, target, variant)
    return two_step(key, matrix[entries], noise, model, options)


def _free_scales(scales: Array, entries: tuple[np.ndarray, np.ndarray]) -> Array:
    if scales.ndim == 1:
        return scales
    return _as_symmetric("A matrix of noise scales", scales)[entries]


def _as_symmetric(name: str, values: Any) -> Array:
    matrix = checks.as_floats(name, values)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} must be a square matrix, not of shape {matrix.shape}.")
    checks.require(
        lambda m: np.allclose(m, m.T, rtol=1e-9, atol=1e-13 * np.abs(m).max(initial=0)),
        matrix,
        message=f"{name} must be symmetric: mirror its upper triangle.",
    )
    return matrix


def as_bounds(bounds: Bounds, columns: int) -> tuple[Array, Array]:
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise InputError("bounds must be a pair, (lower, upper).")
    lower, upper = (_per_column("bounds", end, columns) for end in bounds)
    checks.require(np.less, lower, upper, message="Each lower bound must be under its upper bound.")
    return lower, upper


def _per_column(name: str, values: Any, columns: int) -> Array:
    array = checks.as_floats(name, values)
    if array.shape not in ((), (columns,)):
        raise InputError(f"{name} must give one number, or one for each of {columns} columns.")
    with jax.ensure_compile_time_eval():
        return jnp.broadcast_to(array, (columns,))


def _model(
    n: Array | None,
    noise: Noise,
    columns: int,
    bounds: Bounds,
    origin: Any,
    binary: bool,
    residual_moments: Array | None = None,
) -> LeastSquares:
    lower, upper = as_bounds(bounds, columns)
    if origin is not None:
        origin = _per_column("origin", origin, columns)
        lower, upper = lower - origin, upper - origin
    support = MomentSupport(n, lower, upper, jnp.zeros(columns))
    return LeastSquares(support.relaxed(noise) if binary else support, origin, residual_moments)
