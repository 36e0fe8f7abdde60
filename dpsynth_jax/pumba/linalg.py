"""Linear algebra on many small matrices at once, with the batch on the last axis.

LAPACK takes such matrices one at a time; working a row at a time across the batch vectorises. A
matrix here is a list of rows. A long row is one array. A short row is a list of its entries, so
that tiny matrices compile to closed forms: XLA cannot vectorise slices of a fused concatenation.
`jax.tree.map` lets one piece of code serve both.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Row = Any
Matrix = list[Row]
SHORT = 4
ROUNDING, TINY = 2e-16, 1e-290


def as_row(entries: Any) -> Row:
    return list(entries) if len(entries) <= SHORT else jnp.asarray(entries)


def as_matrix(array: Any) -> Matrix:
    return [as_row(row) for row in array]


def scaled(weight: Any, row: Row) -> Row:
    return jax.tree.map(lambda entry: weight * entry, row)


def add_multiples(start: Row, weights: Any, rows: Sequence[Row]) -> Row:
    """`start` plus the sum of weights[j] * rows[j]."""
    for j, row in enumerate(rows):
        start = jax.tree.map(jnp.add, start, scaled(weights[j], row))
    return start


def product(left: Matrix, right: Matrix) -> Matrix:
    return [add_multiples(scaled(row[0], right[0]), row[1:], right[1:]) for row in left]


def cholesky(matrix: Matrix) -> Matrix:
    """The upper factor U, with U'U = matrix.

    A pivot lost to rounding, or negative, gives a row of zeros, with a trace on the diagonal.
    """
    factor: Matrix = []
    for j, original in enumerate(matrix):
        row = add_multiples(original, [-earlier[j] for earlier in factor], factor)
        least = jnp.maximum(ROUNDING * jnp.abs(original[j]), TINY)
        pivot = jnp.maximum(row[j], least)
        inverse_root = lax.rsqrt(pivot)
        offsets = np.arange(len(matrix)).reshape(-1, *[1] * pivot.ndim) - j
        beyond = jax.tree.map(
            functools.partial(_right_of_pivot, row[j] > least, pivot), as_row(offsets), row
        )
        factor.append(scaled(inverse_root, beyond))
    return factor


def _right_of_pivot(usable: Array, pivot: Array, offset: Any, entry: Array) -> Array:
    return jnp.where(offset == 0, pivot, jnp.where((offset > 0) & usable, entry, 0))


def forward_solve(factor: Matrix, right: Any) -> list[Row]:
    """The rows of U'^-1 right."""
    rows: list[Row] = []
    for i in range(len(factor)):
        rest = add_multiples(right[i], [-earlier[i] for earlier in factor[:i]], rows)
        rows.append(scaled(1 / factor[i][i], rest))
    return rows


def back_solve(factor: Matrix, right: Any) -> list[Row]:
    """The rows of U^-1 right."""
    rows: list[Row] = []
    for i in reversed(range(len(factor))):
        rest = add_multiples(right[i], scaled(-1, factor[i][i + 1 :]), rows)
        rows.insert(0, scaled(1 / factor[i][i], rest))
    return rows


def inverse_root(factor: Matrix) -> Matrix:
    """U'^-1, which is a root of the inverse of U'U."""
    return forward_solve(factor, as_matrix(np.eye(len(factor))[..., None]))


def inverse(factor: Matrix) -> Matrix:
    """The inverse of U'U."""
    return back_solve(factor, inverse_root(factor))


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
