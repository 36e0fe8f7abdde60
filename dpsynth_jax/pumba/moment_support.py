"""The support of M, the sum of z z' over rows z = (1, columns) whose columns are bounded.

M is positive definite, and (x - lower)(upper - x) >= 0 caps each sum of squares. The statistics are
its upper triangle, row by row, less the corner if that is a public number of rows.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from dpsynth_jax.pumba import linalg, variates
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.supports import Column, Points, Support, linear_limits

# A Cholesky pivot under this share of its diagonal entry is rounding error.
SINGULAR = 1e-14
# Chains start with means this far inside the bounds, and variances under this share of their cap.
START_MARGIN = 0.05
START_VARIANCE_SHARE = 0.9
ALLOWANCE_SDS = 3.0


def noisy_entries(size: int, public_corner: bool) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.triu_indices(size)
    return rows[public_corner:], columns[public_corner:]


def triangle_positions(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix stands in its upper triangle."""
    positions = np.zeros((size, size), int)
    rows, columns = np.triu_indices(size)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return positions


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MomentSupport(Support):
    n: Float[Array, ""] | None
    lower: Float[Array, " columns"]
    upper: Float[Array, " columns"]
    allowance: Float[Array, " columns"]

    @property
    def size(self) -> int:
        return 1 + len(self.lower)

    @property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        return noisy_entries(self.size, self.n is not None)

    def matrix(self, points: Points) -> linalg.Matrix:
        corner = [] if self.n is None else [jnp.broadcast_to(self.n, points.shape[1:])]
        if self.size > linalg.SHORT:
            return jnp.vstack([*corner, points])[triangle_positions(self.size)]
        triangle = [*corner, *points]
        return [[triangle[k] for k in row] for row in triangle_positions(self.size)]

    def _slacks(self, matrix: linalg.Matrix) -> list[Array]:
        """For each column, the sum over rows of (x - lower)(upper - x), plus its allowance."""
        limits = zip(self.lower, self.upper, self.allowance, strict=True)
        return [
            (lower + upper) * matrix[0][j] - lower * upper * matrix[0][0] - matrix[j][j] + allowance
            for j, (lower, upper, allowance) in enumerate(limits, 1)
        ]

    def _all_slacks(self, points: Points) -> Float[Array, "constraints draws"]:
        matrix = self.matrix(points)
        return jnp.stack([*self._slacks(matrix), matrix[0][0] - self.size])

    def _gains(self) -> Float[Array, "constraints statistics"]:
        """What a unit of each statistic adds to each slack, which is linear."""
        identity = jnp.eye(len(self.entries[0]))
        return jax.jvp(self._all_slacks, [jnp.zeros_like(identity)], [identity])[1]

    @jax.jit
    def relaxed(self, noise: Noise) -> "MomentSupport":
        """A larger support, whose caps the noise cannot reach from any real table.

        A column that takes only its bounds lies on its cap, and truncating there biases its
        variance downward by about one sd of the noise.
        """
        sds = jnp.sqrt((self._gains()[:-1] ** 2 * noise.variance).sum(1))
        return dataclasses.replace(self, allowance=ALLOWANCE_SDS * sds)

    def contains(self, points: Points) -> Bool[Array, " draws"]:
        matrix = self.matrix(points)
        factor = linalg.cholesky(matrix)
        inside = matrix[0][0] >= self.size
        for j, slack in enumerate(self._slacks(matrix), 1):
            inside &= (factor[j][j] ** 2 > SINGULAR * jnp.abs(matrix[j][j])) & (slack >= 0)
            inside &= matrix[j][j] > 0
        return inside

    def start(self, noisy: Column, noise: Noise) -> Column:
        """The release, pulled inside in units where every column runs from 0 to 1."""
        sums, variances = (
            jnp.asarray(self.matrix(each))[..., 0] for each in (noisy, noise.variance)
        )
        n = jnp.maximum(sums[0, 0], self.size + 1) if self.n is None else self.n
        width = self.upper - self.lower
        unit = jnp.outer(width, width)
        mean = sums[0, 1:] / n
        covariance = (sums[1:, 1:] / n - jnp.outer(mean, mean)) / unit
        share = jnp.clip((mean - self.lower) / width, START_MARGIN, 1 - START_MARGIN)

        noise_sd = jnp.max(jnp.sqrt(variances[1:, 1:]) / (n * unit))
        rounding = 100 * SINGULAR * jnp.max(1 + (self.lower / width) ** 2)
        floor = jnp.minimum(jnp.maximum(noise_sd, rounding), START_MARGIN)
        covariance = linalg.floor_eigenvalues(jnp.clip(covariance, -1, 1), floor)
        cap = START_VARIANCE_SHARE * share * (1 - share)
        shrink = jnp.sqrt(jnp.minimum(cap / jnp.diagonal(covariance), 1))
        covariance *= jnp.outer(shrink, shrink) * unit

        means = jnp.append(1.0, self.lower + share * width)
        matrix = n * (jnp.outer(means, means) + jnp.pad(covariance, (1, 0)))
        return matrix[self.entries][:, None]

    def sweep(self, key: Array, points: Points, noisy: Column, noise: Noise) -> Points:
        """As `Support.sweep`, with each interval in closed form from the inverse matrix."""
        uniforms = variates.uniform(key, points.shape)
        rows, columns = map(jnp.asarray, self.entries)
        gains = self._gains()

        def redraw(index: Array, state: tuple) -> tuple:
            points, slacks, inverse, (left_i, with_i, left_j, with_j) = state
            inverse -= left_i[:, None] * with_i + left_j[:, None] * with_j
            i, j = rows[index], columns[index]
            row_i, row_j = inverse[i], inverse[j]
            ii, ij, jj = row_i[i], row_i[j], row_j[j]

            # The moves at which the determinant, or a slack, reaches zero.
            root = jnp.sqrt(ii * jj)
            low, high = linear_limits(slacks, gains[:, index])
            low = jnp.maximum(low, -1 / jnp.where(i == j, ii, root + ij))
            high = jnp.minimum(high, jnp.where(i == j, jnp.inf, 1 / jnp.abs(root - ij)))
            law = noise[index].truncated(noisy[index] - points[index], low, high)
            move = jnp.where(low < high, law.icdf(uniforms[index]), 0)

            # Woodbury's identity for the inverse of M + step (e_i e_j' + e_j e_i').
            step = jnp.where(i == j, move / 2, move)
            cross = 1 + step * ij
            weight = step / (cross**2 - step**2 * ii * jj)
            with_i = weight * (cross * row_j - step * jj * row_i)
            with_j = weight * (cross * row_i - step * ii * row_j)
            # The next turn applies it: fused with the lines above, it would not vectorise.
            pending = (row_i, with_i, row_j, with_j)
            slacks += gains[:, index, None] * move
            return points.at[index].add(move), slacks, inverse, pending

        inverse = linalg.gram(linalg.inverse_root(linalg.cholesky(self.matrix(points))))
        start = (points, self._all_slacks(points), inverse, (jnp.zeros_like(inverse[0]),) * 4)
        return lax.fori_loop(0, len(points), redraw, start)[0]
