"""Linear algebra on many small matrices at once, with the batch on the last axis.

LAPACK takes such matrices one at a time; eliminating across the whole batch vectorises. A matrix of
up to `SHORT` rows is a nested list of its entries, which compiles to a closed form. A larger one is
an array under a loop, whose compile time does not grow with it. Both index as `matrix[i][j]`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Vector = Any
Matrix = Any
SHORT = 3
ROUNDING, TINY = 2e-16, 1e-290


def as_matrix(matrix: Matrix) -> Matrix:
    return [list(row) for row in matrix] if len(matrix) <= SHORT else jnp.asarray(matrix)


def split_last(factor: Matrix) -> tuple[Matrix, Vector, Array]:
    """All but the last row and column, the last column above the corner, and the corner."""
    if isinstance(factor, list):
        return [row[:-1] for row in factor[:-1]], [row[-1] for row in factor[:-1]], factor[-1][-1]
    return as_matrix(factor[:-1, :-1]), factor[:-1, -1], factor[-1, -1]


def scaled(weight: Any, entries: Any) -> Any:
    return jax.tree.map(lambda entry: weight * entry, entries)


def combine(weights: Vector, rows: Matrix) -> Vector:
    """The sum of weights[j] * rows[j]."""
    if not isinstance(rows, list):
        return sum(weights[j] * row for j, row in enumerate(rows))
    return [sum(weights[j] * entry for j, entry in enumerate(c)) for c in zip(*rows, strict=True)]


def product(*matrices: Matrix) -> Array:
    result = jnp.asarray(matrices[0])
    for matrix in matrices[1:]:
        result = jnp.einsum("ij...,jk...->ik...", result, jnp.asarray(matrix), precision="highest")
    return result


def gram(root: Matrix) -> Array:
    """root' root."""
    return product(jnp.asarray(root).swapaxes(0, 1), root)


def _eliminate(matrix: Matrix, step: Callable[[Any, Any], tuple[Any, Any]]) -> Matrix:
    """For each j, `step(j, row)` gives a finished row j, and its multiple in each later row."""
    size = len(matrix)
    if isinstance(matrix, list):
        rows = list(matrix)
        for j in range(size):
            rows[j], multiples = step(j, rows[j])
            for i in range(j + 1, size):
                rows[i] = jax.tree.map(jnp.subtract, rows[i], scaled(multiples[i], rows[j]))
        return rows

    def advance(j: Array, rows: Array) -> Array:
        row, multiples = step(j, rows[j])
        order = jnp.arange(size)[:, None, None]
        reduced = jnp.where(order > j, rows - multiples[:, None] * row, rows)
        return jnp.where(order == j, row, reduced)

    return lax.fori_loop(0, size, advance, matrix)


def cholesky(matrix: Matrix) -> Matrix:
    """The upper factor U, with U'U = matrix.

    A pivot lost to rounding, or negative, gives a row of zeros, with a trace on the diagonal.
    """
    size = len(matrix)
    columns = list(range(size)) if isinstance(matrix, list) else np.arange(size)[:, None]

    def step(j: Any, row: Vector) -> tuple[Vector, Vector]:
        least = jnp.maximum(ROUNDING * jnp.abs(matrix[j][j]), TINY)
        pivot, usable = jnp.maximum(row[j], least), row[j] > least
        kept = jax.tree.map(
            lambda k, entry: jnp.where(k == j, pivot, jnp.where((k > j) & usable, entry, 0)),
            columns,
            row,
        )
        finished = scaled(lax.rsqrt(pivot), kept)
        return finished, finished

    return _eliminate(matrix, step)


def inverse_root(factor: Matrix) -> Matrix:
    """U'^-1, whose `gram` is the inverse of U'U."""
    eye, zeros = np.eye(len(factor)), jnp.zeros_like(factor[0][0])
    if isinstance(factor, list):
        identity = jax.tree.map(lambda entry: entry + zeros, eye.tolist())
    else:
        identity = eye[..., None] + zeros
    return _eliminate(identity, lambda j, row: (scaled(1 / factor[j][j], row), factor[j]))


def solve(matrices: Float[Array, "size size batch"], right: Float[Array, "size batch"]) -> Array:
    """Positive definite systems, by a loop of Gauss-Jordan steps, which compiles quickly."""

    def eliminate(j: Array, system: Array) -> Array:
        pivot_row = system[j] / system[j, j]
        multiples = system[:, j] - (jnp.arange(len(system)) == j)[:, None]
        return system - multiples[:, None] * pivot_row

    system = jnp.concatenate([matrices, right[:, None]], 1)
    return lax.fori_loop(0, len(system), eliminate, system)[:, -1]


def floor_eigenvalues(matrix: Float[Array, "size size"], floor: Array | float) -> Array:
    """The nearest symmetric matrix with no eigenvalue under `floor`."""
    values, vectors = jnp.linalg.eigh(matrix)
    return jnp.matmul(vectors * jnp.maximum(values, floor), vectors.T, precision="highest")
