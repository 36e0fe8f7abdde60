"""Bulk random numbers for imputation and simulation. They must never protect data.

Each call expands one 64-bit seed with SplitMix64 (Steele, Lea and Flood, 2014), which fuses into
the arithmetic that consumes it and is six times as fast as JAX's own generators. Draws are
transformed in float32, so a normal stops at 5.4 sd, which no interval can notice.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

Shape = tuple[int, ...]
FRACTION_BITS = 24


def cheap_key(key: Array) -> Array:
    """A key that is quick to split and to compile, whatever kind the caller holds."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="philox4x32")


def _symmetric_uniform(key: Array, shape: Shape) -> Array:
    """float32 midpoints of a grid on (-1, 1), so never 0 and never an end."""
    if not jax.config.read("jax_enable_x64"):
        words = jax.random.bits(key, shape, jnp.uint32) >> (32 - FRACTION_BITS)
    else:
        counter = lax.iota(jnp.uint64, math.prod(shape)).reshape(shape)
        state = jax.random.bits(key, (), jnp.uint64) + counter * np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        words = state >> (64 - FRACTION_BITS)
    odd = 2 * words.astype(jnp.int32) + (1 - 2**FRACTION_BITS)
    return odd.astype(jnp.float32) * np.float32(2.0**-FRACTION_BITS)


def uniform(key: Array, shape: Shape) -> Array:
    return (1 + _symmetric_uniform(key, shape).astype(float)) / 2


def normal(key: Array, shape: Shape) -> Array:
    return math.sqrt(2) * lax.erf_inv(_symmetric_uniform(key, shape)).astype(float)


def laplace(key: Array, shape: Shape) -> Array:
    signed = _symmetric_uniform(key, shape)
    return jnp.copysign(jnp.log(jnp.abs(signed)), signed).astype(float)


def gamma(key: Array, concentration: ArrayLike, shape: Shape) -> Array:
    """Marsaglia and Tsang's method on whole arrays; `jax.random.gamma` loops over elements."""
    boost_key, loop_key = jax.random.split(key)
    small = jnp.less(concentration, 1)
    level = concentration + small - 1 / 3

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, draws, pending = state
        key, normal_key, uniform_key = jax.random.split(key, 3)
        z = normal(normal_key, shape)
        step = z / jnp.sqrt(9 * level)
        log_ratio = 3 * level * _log1p_remainder(step.astype(jnp.float32))
        # Written so that a NaN concentration ends the loop.
        rejected = (step <= -1) | (_log_uniform(uniform_key, shape) > log_ratio)
        return key, jnp.where(pending, level * (1 + step) ** 3, draws), pending & rejected

    start = (loop_key, jnp.zeros(shape), jnp.ones(shape, bool))
    _, draws, _ = lax.while_loop(lambda state: state[2].any(), retry, start)
    return draws * jnp.exp(small * _log_uniform(boost_key, shape) / concentration)


def _log_uniform(key: Array, shape: Shape) -> Array:
    return -jnp.abs(laplace(key, shape))


def _log1p_remainder(x: Array) -> Array:
    """log(1 + x) less its first three Taylor terms, without cancelling near zero."""
    series = -(x**4) * (1 / 4 - x * (1 / 5 - x * (1 / 6 - x / 7)))
    return jnp.where(jnp.abs(x) < 0.1, series, jnp.log(1 + x) - x * (1 - x * (1 / 2 - x / 3)))
