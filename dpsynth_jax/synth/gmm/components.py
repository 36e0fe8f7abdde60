"""The components of a mixture, and how far rows lie from them.

A covariance is a list of blocks along its diagonal: a block of size 1 for each column if it is
diagonal, and one block of all columns if it is full. So the same code serves both.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float64

from dpsynth_jax.pytree import pytree
from dpsynth_jax.table.driver import apart

Blocks = Float64[Array, "*components blocks size size"]
HALF_LOG_TAU = math.log(math.tau) / 2


@pytree
class Components:
    """In standard units. A slot of weight 0 is free. `missing` holds shares of missing cells."""

    weights: Float64[Array, " components"]
    means: Float64[Array, "components blocks size"]
    covariances: Blocks
    missing: Float64[Array, "components blocks size"]

    def __getitem__(self, index: Any) -> "Components":
        return jax.tree.map(lambda field: field[index], self)

    def put(self, index: Array, component: "Components") -> "Components":
        return jax.tree.map(lambda field, new: field.at[index].set(new), self, component)

    @property
    def alive(self) -> Bool[Array, " components"]:
        return self.weights > 0

    @property
    def n_moments(self) -> int:
        """The number of means, variances and covariances in one component."""
        blocks, size = self.means.shape[-2:]
        return blocks * size * (size + 3) // 2


def outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]


def diagonal(blocks: Blocks) -> Array:
    return jnp.diagonal(blocks, axis1=-2, axis2=-1)


def root(blocks: Blocks) -> Blocks:
    """The Cholesky factor."""
    return jnp.sqrt(blocks) if blocks.shape[-1] == 1 else jnp.linalg.cholesky(blocks)


def inverse(roots: Blocks) -> Blocks:
    if roots.shape[-1] == 1:
        return 1 / roots
    identity = jnp.broadcast_to(np.eye(roots.shape[-1]), roots.shape)
    return jax.scipy.linalg.solve_triangular(roots, identity, lower=True)


def eigen(blocks: Blocks) -> tuple[Array, Blocks]:
    """Eigenvalues in rising order, and eigenvectors in columns."""
    if blocks.shape[-1] == 1:
        return blocks[..., 0], jnp.ones_like(blocks)
    return tuple(jnp.linalg.eigh(blocks))


def log_volume(roots: Blocks) -> Array:
    """Half the log determinant of the covariance."""
    return jnp.log(diagonal(roots)).sum(axis=(-2, -1))


def transform(blocks: Array, points: Float[Array, "*components blocks size rows"]) -> Array:
    if blocks.shape[-1] == 1:
        return blocks * points
    return jnp.matmul(blocks, points, precision="highest")


class Residuals(NamedTuple):
    """Each row under each component, whitened.

    If the component drew the row, `whitened` has mean 0 and covariance `expected`. That is the
    identity, less the directions that missing cells leave unknown.
    """

    whitened: Float[Array, "components blocks size rows"]
    expected: Float[Array, "#components #blocks size size #rows"]
    log_joint: Float[Array, "components rows"]


class Whitener(NamedTuple):
    """What a pass over the rows needs of the components. It computes in `matrices`' precision."""

    means: Float64[Array, "components blocks size 1"]
    matrices: Float[Array, "components blocks size size"]
    log_peaks: Float[Array, "components 1"]

    @classmethod
    def build(cls, components: Components, dtype: Any) -> "Whitener":
        roots = root(components.covariances)
        constant = HALF_LOG_TAU * components.means[0].size
        log_peaks = jnp.log(components.weights) - log_volume(roots) - constant
        return cls(
            components.means[..., None],
            inverse(roots).astype(dtype),
            log_peaks[:, None].astype(dtype),
        )

    def __call__(
        self, values: Float64[Array, "columns rows"], gapped: Bool[Array, " columns"] | None
    ) -> Residuals:
        """Missing cells of the `gapped` columns are integrated out; any other makes a row NaN."""
        dtype, (blocks, size) = self.matrices.dtype, self.matrices.shape[1:3]
        values = values.reshape(blocks, size, -1)
        # Subtracting before narrowing keeps a tight component far from the centre precise.
        offsets = (values - self.means).astype(dtype)
        if gapped is not None:
            missing = jnp.isnan(values) & gapped.reshape(blocks, size, 1)
            expected, log_widths = self._without(missing, gapped)
            whitened = transform(self.matrices, jnp.where(missing, 0, offsets))
            whitened = (expected * whitened[:, :, None]).sum(axis=3)
        else:
            expected, log_widths = jnp.eye(size, dtype=dtype)[None, None, :, :, None], 0
            whitened = transform(self.matrices, offsets)
        whitened = apart(whitened)
        log_joint = self.log_peaks + log_widths - (whitened**2).sum(axis=(1, 2)) / 2
        return Residuals(whitened, expected, log_joint)

    def _without(self, missing: Bool[Array, "blocks size rows"], gapped: Array) -> tuple[Array, Array]:
        """Project out each missing cell's direction, and add up the logs of the integrals."""
        n_components, blocks, size, _ = self.matrices.shape
        dtype, n_rows = self.matrices.dtype, missing.shape[-1]
        if size == 1:
            log_widths = jnp.where(missing, HALF_LOG_TAU - jnp.log(self.matrices), 0)
            return (~missing).astype(dtype)[None, :, None], log_widths.sum(axis=(1, 2))

        def project(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            projector, log_widths = state
            direction = (projector * self.matrices[:, :, None, :, index, None]).sum(axis=3)
            square = (direction**2).sum(axis=2)
            unit = jnp.where(missing[:, index, None], direction / jnp.sqrt(square)[:, :, None], 0)
            log_width = jnp.where(missing[:, index], HALF_LOG_TAU - jnp.log(square) / 2, 0)
            return projector - unit[:, :, None] * unit[:, :, :, None], log_widths + log_width.sum(1)

        def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            return project(gapped_first[index], state)

        gapped_first = jnp.argsort(~gapped)
        shape = n_components, blocks, size, size, n_rows
        identity = jnp.broadcast_to(jnp.eye(size, dtype=dtype)[..., None], shape)
        zeros = jnp.zeros((n_components, n_rows), dtype)
        return jax.lax.fori_loop(0, gapped.sum(), step, (identity, zeros))
