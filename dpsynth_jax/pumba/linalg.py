"""Linear algebra on many small matrices, with the batch on the last axes.

LAPACK takes such matrices one at a time. Working a column at a time across the batch vectorises
instead, and uses no matrix product, whose precision would depend on the device.
"""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Matrices = Float[Array, "size size *batch"]
Rows = Sequence[Array] | Array


def cholesky(matrix: Matrices) -> Matrices:
    """The lower factor. A pivot that is not positive gives a column of zeros, never a NaN."""
    size = len(matrix)
    columns: list[Array] = []
    for j in range(size):
        column = matrix[j] - sum(earlier * earlier[j] for earlier in columns)
        pivot = column[j]
        keep = (lax.broadcasted_iota(int, column.shape, 0) >= j) & (pivot > 0)
        columns.append(jnp.where(keep, column / jnp.sqrt(jnp.where(pivot > 0, pivot, 1)), 0))
    return jnp.stack(columns, 1)


def solve_lower(factor: Matrices, right: Rows) -> list[Array]:
    """The rows of factor^-1 right."""
    rows: list[Array] = []
    for i in range(len(factor)):
        rows.append((right[i] - sum(factor[i, j] * rows[j] for j in range(i))) / factor[i, i])
    return rows


def solve_upper(factor: Matrices, right: Rows) -> list[Array]:
    """The rows of factor'^-1 right."""
    return solve_lower(factor[::-1, ::-1].swapaxes(0, 1), right[::-1])[::-1]


def inverse(factor: Matrices) -> Matrices:
    """The inverse of the matrix that has this Cholesky factor."""
    identity = jnp.eye(len(factor)).reshape(factor.shape[:2] + (1,) * (factor.ndim - 2))
    return total([row[:, None] * row for row in solve_lower(factor, identity)])


def product(left: Matrices, right: Matrices) -> Matrices:
    return total([left[:, j, None] * right[j] for j in range(len(right))])


def diagonal(matrix: Matrices) -> Float[Array, "size *batch"]:
    return jnp.stack([matrix[j, j] for j in range(len(matrix))])


def total(terms: Sequence[Array]) -> Array:
    return sum(terms[1:], terms[0])


def floor_eigenvalues(matrix: Float[Array, "size size"], floor: Array | float) -> Array:
    """The nearest symmetric matrix with no eigenvalue under `floor`."""
    values, vectors = jnp.linalg.eigh(matrix)
    return jnp.matmul(vectors * jnp.maximum(values, floor), vectors.T, precision="highest")
