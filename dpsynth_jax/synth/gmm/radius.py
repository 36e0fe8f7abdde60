"""The radius to which scores are shortened: a small one costs bias, and a large one noise."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float64

SIMULATED_CELLS = 2**16
LEAST_LENGTHS, MAX_WIDENING = 0.3, 64
# The error in a component's mean score below which its radius grows.
SLIGHT_ERROR = 0.05


def least_radius(n_moments: int) -> float:
    """A Gaussian row's score is about sqrt(`n_moments`) long, so this shortens most of them."""
    return LEAST_LENGTHS * math.sqrt(n_moments) + 1


def widening(weights: Array, error: Array) -> Array:
    """Where the `error` of a mean score is slight, some of it is traded for less shortening."""
    return jnp.fmax(jnp.sqrt(SLIGHT_ERROR * weights / error), 1).clip(max=MAX_WIDENING)


@functools.cache
def _responses(blocks: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n_rows = max(SIMULATED_CELLS // blocks, 256)
    squares = np.random.default_rng(0).chisquare(size, (n_rows, blocks))
    squares *= size / squares.mean()
    lengths = np.sqrt((squares**2 + size).sum(axis=1) / 2)
    radii = np.geomspace(1, lengths.max(), 64)
    kept = np.minimum(radii[:, None] / lengths, 1)
    slopes = kept @ squares.mean(axis=1) / (size * n_rows)
    return radii, slopes, slopes - kept.mean(axis=1)


def shortening(radii: Float64[Array, " components"], blocks: int, size: int) -> tuple[Array, Array]:
    """What shortening does to Gaussian rows: the factor on a shift, and the bias in a variance."""
    grid, slopes, biases = _responses(blocks, size)
    return jnp.interp(radii, grid, slopes), jnp.interp(radii, grid, biases)
