"""An encoded table."""

import math

import jax
import numpy as np
from jaxtyping import Array, Bool, Float64, Int32, Int64
from numpy.typing import DTypeLike

from dpsynth_jax.pytree import pytree
from dpsynth_jax.table.domain import Domain

SMALL_BUCKETS = (1_024, 4_096, 16_384, 65_536)
ALIGNMENT = 64
WEIGHT_BITS = 12
MAX_ROWS = 10**10


@pytree
class Table:
    """Values by column, NaN where missing; rows that are not `valid` are padding.

    A category is its index, a boolean 0 or 1, a date its days and a datetime its microseconds
    since 1970. Values outside the bounds are clamped when they are read.

    A row counts `weights` times, and lies in the public area `areas`. `first_row` is the position
    of the first row in a longer table, of which this is a part.
    """

    values: Float64[Array, "columns rows"]
    valid: Bool[Array, " rows"]
    domain: Domain
    weights: Int32[Array, " rows"] | None = None
    areas: Int32[Array, " rows"] | None = None
    first_row: Int64[Array, ""] | None = None


def padded_size(n_rows: int) -> int:
    """Tables of about the same length share a bucket, and so a compiled program."""
    power = 2 ** math.ceil(math.log2(max(n_rows, 1)))
    large = [size for size in (power // 4 * 3, power) if size > SMALL_BUCKETS[-1]]
    return min(size for size in (*SMALL_BUCKETS, *large) if size >= n_rows)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros that JAX on a CPU adopts without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def padded_buffer(n_columns: int, n_rows: int) -> np.ndarray:
    return aligned_zeros((n_columns, padded_size(n_rows)), np.float64)


def to_device(buffer: np.ndarray, n_rows: int) -> tuple[Array, Array]:
    """The `values` and `valid` of a filled buffer."""
    valid = np.zeros(buffer.shape[1], bool)
    valid[:n_rows] = True
    return jax.device_put((buffer, valid))
