"""The Laplace and Gaussian mechanisms on plain numbers and arrays."""

import decimal
import numbers
from fractions import Fraction
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpsynth_jax.errors import InputError, check_count
from dpsynth_jax.precision import with_x64
from dpsynth_jax.privacy.accounting import Cost, check_delta, check_positive, total_cost
from dpsynth_jax.privacy.fixed_point import LARGEST_FLOAT, measure_reals
from dpsynth_jax.privacy.gaussian_scale import CALIBRATIONS
from dpsynth_jax.privacy.keys import KeyLike, as_key
from dpsynth_jax.privacy.neighbours import Sensitivity

Floats = NDArray[np.float64]
LARGEST = Fraction(LARGEST_FLOAT)

_measure_reals = jax.jit(measure_reals)


@with_x64
def rlaplace(
    n: int, location: ArrayLike = 0, scale: ArrayLike = 1, *, key: KeyLike = None
) -> Floats:
    """`n` plain Laplace draws, for simulation. To protect a value, use `laplace_mech`."""
    check_count("n", n, 0, 2**31 - 1)
    try:
        centre, spread = (np.broadcast_to(np.asarray(x, float), n) for x in (location, scale))
    except (TypeError, ValueError):
        raise InputError("location and scale must each be one number, or n numbers.") from None
    if not (np.isfinite(centre) & np.isfinite(spread) & (spread > 0)).all():
        raise InputError("location must be finite, and scale positive and finite.")
    draws = jax.random.laplace(as_key(key), (_bucket(int(n)),), np.float64)
    return centre + spread * np.asarray(draws)[:n]


@with_x64
def laplace_mech(
    value: ArrayLike, sensitivity: float, epsilon: float, *, key: KeyLike = None
) -> Floats:
    """Release `value` under epsilon-DP. `sensitivity` is the L1 sensitivity of all of it."""
    return _release(value, sensitivity, total_cost(epsilon, 0, pure=True), key)


@with_x64
def gaussian_mech(
    value: ArrayLike,
    sensitivity: float,
    epsilon: float,
    delta: float = 1e-6,
    *,
    key: KeyLike = None,
    calibration: str = "classical",
) -> Floats:
    """Release `value` under (epsilon, delta)-DP. `sensitivity` is the L2 sensitivity of all of it.

    The "classical" sd is sensitivity * sqrt(2 ln(1.25 / delta)) / epsilon, raised where that is
    not private. "tight" is the least sd that is.
    """
    check_delta(delta)
    epsilon = total_cost(epsilon, delta, pure=True).amount
    if not isinstance(calibration, str) or calibration not in CALIBRATIONS:
        raise InputError(f'calibration must be "classical" or "tight", not {calibration!r}.')
    sd = CALIBRATIONS[calibration](float(epsilon), float(delta))
    return _release(value, sensitivity, Cost(0.5 / sd**2), key)


def _bucket(size: int) -> int:
    """Padding to a power of two lets values of many sizes share a compiled program."""
    return max(16, 1 << (size - 1).bit_length())


def _release(value: ArrayLike, sensitivity: float, cost: Cost, key: KeyLike) -> Floats:
    check_positive("sensitivity", sensitivity)
    floats, wide = _split_by_width(value)
    padded = np.pad(floats.ravel(), (0, _bucket(floats.size) - floats.size))
    reach = Sensitivity(float(sensitivity), float(sensitivity))
    measured = _measure_reals(as_key(key), padded, reach, Cost(float(cost.amount), cost.pure))
    if not measured.valid:
        raise InputError(
            "The noise for this sensitivity and epsilon is too extreme to draw exactly."
        )
    noisy, step = np.array(measured.value)[: floats.size], Fraction(float(measured.step))
    for position, number in wide.items():
        noisy[position] = _clamp(round(number / step) * step + Fraction(noisy[position]))
    return noisy.reshape(floats.shape)[()]


def _clamp(number: Fraction) -> float:
    return float(min(max(number, -LARGEST), LARGEST))


def _split_by_width(value: ArrayLike) -> tuple[Floats, dict[int, Fraction]]:
    """The cells as floats, with 0 for any that float64 would round, and those cells by position.

    As floats, 2^60 + 128 and 2^60 + 129 lie 256 apart, which noise for a sensitivity of 1 would
    not hide. Such cells get the same grid and noise in exact arithmetic.
    """
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype) and np.can_cast(dtype, np.float64):
        floats = np.asarray(value, np.float64)
        if dtype.kind == "f" or (np.abs(floats) < 2**53).all():
            return floats, {}
    # A DataFrame would otherwise cast all its columns to one type first.
    cells = np.asarray(value.astype(object) if hasattr(value, "astype") else value, object)
    floats, wide = np.zeros(cells.shape), {}
    for position, number in enumerate(map(_exact, cells.flat)):
        if (nearest := _clamp(number)) == number:
            floats.flat[position] = nearest
        else:
            wide[position] = number
    return floats, wide


def _exact(cell: Any) -> Fraction:
    if isinstance(cell, np.ndarray | np.generic | jax.Array) and cell.ndim == 0:
        cell = cell.item()
    if cell is None or type(cell).__name__ == "NAType":
        return Fraction(0)
    if not isinstance(cell, numbers.Real | decimal.Decimal):
        raise InputError(f"value must hold numbers, not {type(cell).__name__}.")
    try:
        return Fraction(*cell.as_integer_ratio())  # type: ignore[union-attr]
    except (OverflowError, ValueError):
        return Fraction(np.nan_to_num(float(cell)))
