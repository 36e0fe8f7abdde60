"""Costs in pure DP or zCDP, and the conversion between zCDP and (epsilon, delta)."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from dpsynth_jax.errors import InputError
from dpsynth_jax.pytree import pytree, static

Scalar = Any  # A Python number, or a NumPy or JAX array that may be traced.

# Every Renyi order gives a valid bound, so searching a grid errs toward more noise.
ORDERS = 1 + np.geomspace(1e-6, 1e12, 8192)
# Shares of a budget, added up again in floats, must not pass it. The type widens a float32 budget.
ROUND_DOWN = np.float64(1 - 1e-12)
# Below these, noise on the widest statistic could pass what the samplers hold exactly.
MIN_EPSILON, MIN_RHO = 1e-6, 1e-14


@pytree
class Cost:
    """An amount of privacy: epsilon if `pure`, otherwise zCDP's rho. Either adds over steps."""

    amount: Scalar
    pure: bool = static(default=False)

    def __mul__(self, share: Scalar) -> "Cost":
        if getattr(share, "dtype", None) == np.float32:
            raise TypeError("Shares of a budget in float32 can add up to more than the whole.")
        return Cost(self.amount * share, self.pure)

    def __truediv__(self, parts: Scalar) -> "Cost":
        return Cost(self.amount / parts, self.pure)

    @property
    def rho(self) -> Scalar:
        return self.amount**2 / 2 if self.pure else self.amount


def _conversion_term(delta: Scalar) -> Scalar:
    """epsilon - order * rho, by Corollary 13 of Canonne, Kamath and Steinke (2020)."""
    log_delta = (jnp if isinstance(delta, jax.Array) else np).log(delta * np.float64(1))
    return np.log1p(-1 / ORDERS) - (log_delta + np.log(ORDERS)) / (ORDERS - 1)


def rho_for(epsilon: Scalar, delta: Scalar) -> Scalar:
    """The largest rho for which zCDP implies (epsilon, delta)-DP."""
    return ((epsilon - _conversion_term(delta)) / ORDERS).max()


def epsilon_for(rho: Scalar, delta: Scalar) -> Scalar:
    """The smallest epsilon for which rho-zCDP implies (epsilon, delta)-DP."""
    return (rho * ORDERS + _conversion_term(delta)).min().clip(min=0)


def _check(name: str, value: Scalar, valid: Any, rule: str) -> None:
    """Traced values cannot be checked here; with a bad one, mechanisms release only zeros."""
    if isinstance(value, jax.core.Tracer):
        return
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    is_scalar_array = isinstance(value, jax.Array | np.ndarray) and value.ndim == 0
    if not ((is_number or is_scalar_array) and valid(float(value))):
        raise InputError(f"{name} must be {rule}, not {value!r}.")


def check_positive(name: str, value: Scalar) -> None:
    _check(name, value, lambda x: 0 < x < math.inf, "a positive, finite number")


def check_delta(delta: Scalar, *, allow_zero: bool = False) -> None:
    rule = f"{'at least' if allow_zero else 'above'} 0 and below 1"
    _check("delta", delta, lambda x: 0 < x < 1 or (allow_zero and x == 0), rule)


def total_cost(epsilon: Scalar, delta: Scalar, rho: Scalar = None, *, pure: bool = False) -> Cost:
    """The budget that the arguments ask for. `rho` overrides the others; `pure` ignores delta."""
    name, amount, least = (
        ("epsilon", epsilon, MIN_EPSILON) if rho is None else ("rho", rho, MIN_RHO)
    )
    check_positive(name, amount)
    _check(name, amount, lambda x: x >= least, f"at least {least:g}")
    if rho is not None:
        return Cost(rho * ROUND_DOWN)
    if pure:
        return Cost(epsilon * ROUND_DOWN, pure=True)
    check_delta(delta)
    # The conversion is positive even at epsilon 0, so a traced bad argument must zero it.
    valid = (epsilon > 0) & (delta < 1)
    return Cost(rho_for(epsilon, delta) * ROUND_DOWN * valid)
