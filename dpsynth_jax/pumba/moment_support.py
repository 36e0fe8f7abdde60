"""The support of M, the sum of z z' over rows z = (1, columns) whose columns are bounded.

M is positive definite, and (x - lower)(upper - x) >= 0 caps each sum of squares. Its corner is n,
which is exact, so the statistics are the rest of its upper triangle, row by row.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from dpsynth_jax.pumba import linalg, variates
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.supports import Column, Points, Support

# A Cholesky pivot under this share of its diagonal entry is rounding error.
SINGULAR = 2e-15
# Chains start with means this far inside the bounds, and variances under this share of their cap.
START_MARGIN = 0.05
START_VARIANCE_SHARE = 0.9


def free_entries(size: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.triu_indices(size)
    return rows[1:], columns[1:]


def unpack(n: Array, points: Array, size: int) -> linalg.Matrices:
    position = np.zeros((size, size), int)
    rows, columns = free_entries(size)
    position[rows, columns] = position[columns, rows] = 1 + np.arange(len(rows))
    return jnp.concatenate([jnp.broadcast_to(n, points[:1].shape), points])[position]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MomentSupport(Support):
    n: Float[Array, ""]
    lower: Float[Array, " columns"]
    upper: Float[Array, " columns"]

    @property
    def size(self) -> int:
        return 1 + len(self.lower)

    def matrix(self, points: Points) -> linalg.Matrices:
        return unpack(self.n, points, self.size)

    def _slack(self, column: int | Array, total: Array, squares: Array) -> Array:
        """The sum of (x - lower)(upper - x) over rows."""
        lower, upper = self.lower[column], self.upper[column]
        return (lower + upper) * total - lower * upper * self.n - squares

    def contains(self, points: Points) -> Bool[Array, " draws"]:
        matrix = self.matrix(points)
        factor = linalg.cholesky(matrix)
        inside = jnp.ones(points.shape[1:], bool)
        for j in range(1, self.size):
            inside &= factor[j, j] ** 2 > SINGULAR * jnp.abs(matrix[j, j])
            inside &= self._slack(j - 1, matrix[0, j], matrix[j, j]) >= 0
        return inside

    def start(self, noisy: Column, noise: Noise) -> Column:
        """The release, pulled inside in units where every column runs from 0 to 1."""
        width = self.upper - self.lower
        unit = jnp.outer(width, width)
        averages = self.matrix(noisy)[..., 0] / self.n
        mean = averages[0, 1:]
        covariance = (averages[1:, 1:] - jnp.outer(mean, mean)) / unit
        share = jnp.clip((mean - self.lower) / width, START_MARGIN, 1 - START_MARGIN)

        noise_sd = self.matrix(jnp.sqrt(noise.variance))[1:, 1:, 0] / (self.n * unit)
        rounding = 1e3 * SINGULAR * jnp.max(1 + (self.lower / width) ** 2)
        floor = jnp.minimum(jnp.maximum(noise_sd.max(), rounding), START_MARGIN)
        covariance = linalg.floor_eigenvalues(jnp.clip(covariance, -1, 1), floor)
        cap = START_VARIANCE_SHARE * share * (1 - share)
        shrink = jnp.sqrt(jnp.minimum(cap / jnp.diagonal(covariance), 1))
        covariance *= jnp.outer(shrink, shrink) * unit

        means = jnp.append(1.0, self.lower + share * width)
        matrix = self.n * (jnp.outer(means, means) + jnp.pad(covariance, (1, 0)))
        return matrix[free_entries(self.size)][:, None]

    def sweep(self, key: Array, points: Points, noisy: Column, noise: Noise) -> Points:
        """As `Support.sweep`, with each interval in closed form from the inverse matrix."""
        uniforms = variates.uniform(key, points.shape)
        rows, columns = map(jnp.asarray, free_entries(self.size))
        (squares_at,) = np.nonzero(np.equal(*free_entries(self.size)))

        def redraw(index: Array, state: tuple[Points, Array]) -> tuple[Points, Array]:
            points, inverse = state
            i, j = rows[index], columns[index]
            row_i, row_j = inverse[i], inverse[j]
            ii, ij, jj = row_i[i], row_i[j], row_j[j]

            # The steps at which the determinant reaches zero. A diagonal entry moves by twice the
            # step, so that one rank-two formula serves both kinds of entry.
            root = jnp.sqrt(ii * jj)
            low, high = -1 / (root + ij), jnp.where(i == j, jnp.inf, 1 / jnp.abs(root - ij))
            stride = jnp.where(i == j, 2.0, 1.0)
            slack = self._slack(j - 1, points[j - 1], points[jnp.asarray(squares_at)[j - 1]])
            slack_used = jnp.where(i == j, 2, (i == 0) * -(self.lower + self.upper)[j - 1])
            low = jnp.where(slack_used < 0, jnp.maximum(low, slack / slack_used), low)
            high = jnp.where(slack_used > 0, jnp.minimum(high, slack / slack_used), high)

            law = noise[index].truncated(noisy[index] - points[index], stride * low, stride * high)
            step = jnp.where(low < high, law.icdf(uniforms[index]) / stride, 0)

            # Woodbury's identity for the inverse of M + step (e_i e_j' + e_j e_i').
            cross = 1 + step * ij
            gain = step / (cross**2 - step**2 * ii * jj)
            with_i = gain * (cross * row_j - step * jj * row_i)
            with_j = gain * (cross * row_i - step * ii * row_j)
            inverse -= row_i[:, None] * with_i + row_j[:, None] * with_j
            return points.at[index].add(stride * step), inverse

        inverse = linalg.inverse(linalg.cholesky(self.matrix(points)))
        return lax.fori_loop(0, len(points), redraw, (points, inverse))[0]
