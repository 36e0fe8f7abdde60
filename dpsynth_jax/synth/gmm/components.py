"""The components of a mixture.

A covariance is a list of blocks along its diagonal: a block of size 1 for each column if it is
diagonal, and one block of all columns if it is full. So the same code serves both.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64

from dpsynth_jax.pytree import pytree

Blocks = Float64[Array, "*components blocks size size"]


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
