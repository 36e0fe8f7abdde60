"""Bulk random numbers for imputation and simulation. They must never protect data.

They come from SplitMix64 (Steele, Lea and Flood, 2014), which is several times as fast as JAX's
generators. A `key` here is a JAX key, or the 64-bit seed that `split` makes of one. Draws are
shaped in float32 from 32 bits each, so a normal stops at 6.2 sd.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike
from scipy import special

from dpsynth_jax.precision import require_x64

Shape = tuple[int, ...]
STRIDE = np.uint64(0x9E3779B97F4A7C15)
SPLIT_STRIDE = np.uint64(0xD1B54A32D192ED03)
# A float32's leading bits pick a bin of the normal's quantile function. The rest move the draw by
# about a bin's width, so that draws do not tie.
FRACTION_BITS, BIN_WIDTH = 13, 4e-4
FIRST_BIN, LAST_BIN = (int(np.float32(x).view(np.int32)) >> FRACTION_BITS for x in (1, 2**31))


def _mix(state: Array) -> Array:
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def _seed(key: Array) -> Array:
    if key.dtype == jnp.uint64:
        return key
    require_x64()
    words = jax.random.key_data(key).astype(jnp.uint64)
    if words.shape == (2,):
        # An ordinary key is a 64-bit seed already, and running its cipher would only cost time.
        return _mix((words[0] << 32 | words[1]) + SPLIT_STRIDE)
    return jax.random.bits(key, (), jnp.uint64)


def fold_in(key: Array, number: ArrayLike) -> Array:
    return _mix(_seed(key) + (jnp.asarray(number, jnp.uint64) + 1) * SPLIT_STRIDE)


def split(key: Array, count: int = 2) -> list[Array]:
    seed = _seed(key)
    return [fold_in(seed, number) for number in range(count)]


def _draw(key: Array, shape: Shape, transform: Callable[[Array], Array]) -> Array:
    """`transform` of odd integers below 2^31 in size, as float32."""

    def fill(seed: Array) -> Array:
        counter = lax.iota(jnp.uint64, math.prod(shape)).reshape(shape)
        words = (_mix(seed + counter * STRIDE) >> 32).astype(jnp.uint32) | 1
        return transform(lax.bitcast_convert_type(words, jnp.int32).astype(jnp.float32))

    # The branch keeps this a loop of its own. Fused with the key's cipher before it or with its
    # users after it, it is recomputed for each use and no longer vectorises.
    seed = _seed(key)
    draws = lax.cond(seed != 0, fill, lambda _: jnp.full(shape, 0.5, jnp.float32), seed)
    return draws.astype(float)


def uniform(key: Array, shape: Shape) -> Array:
    """Never 0 and never 1."""
    return _draw(key, shape, lambda odd: jnp.minimum(jnp.abs(odd) * 2.0**-31, 1 - 2.0**-24))


@functools.cache
def _normal_table() -> np.ndarray:
    """|z| for each two-sided tail probability, in bins that grow finer into the tail."""
    bits = (2 * np.arange(FIRST_BIN, LAST_BIN + 1, dtype=np.int32) + 1) << (FRACTION_BITS - 1)
    return -special.ndtri(bits.view(np.float32) / 2**32)


def normal(key: Array, shape: Shape) -> Array:
    """By table look-up, within 0.001 of the exact quantile and five times as fast."""

    def look_up(odd: Array) -> Array:
        bits = lax.bitcast_convert_type(jnp.abs(odd), jnp.int32)
        table = jnp.asarray(_normal_table()).at[(bits >> FRACTION_BITS) - FIRST_BIN]
        size = table.get(mode="promise_in_bounds", wrap_negative_indices=False)
        fraction = (bits & (2**FRACTION_BITS - 1)).astype(jnp.float32) * 2.0**-FRACTION_BITS
        return jnp.copysign(size + (0.5 - fraction) * BIN_WIDTH, odd)

    return _draw(key, shape, look_up)


def laplace(key: Array, shape: Shape) -> Array:
    return _draw(key, shape, lambda odd: jnp.copysign(jnp.log(jnp.abs(odd) * 2.0**-31), odd))


def gamma(key: Array, concentration: ArrayLike, shape: Shape) -> Array:
    """Marsaglia and Tsang's method on whole arrays; `jax.random.gamma` loops over elements."""
    boost_key, loop_key = split(key)
    small = jnp.less(concentration, 1)
    level = concentration + small - 1 / 3

    def retry(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, draws, pending = state
        key, normal_key, uniform_key = split(key, 3)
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
