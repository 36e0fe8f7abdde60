"""Discrete Laplace and discrete Gaussian noise (Canonne, Kamath and Steinke, 2020).

Both come from one rejection sampler. It proposes a sign, a block (geometric with ratio 1/2) and a
uniform offset within the block, all exactly, from random bits. It accepts by comparing a uniform
of unlimited depth with the ratio of the masses. So every integer can be drawn, and float64 enters
only through that ratio: a mass p is right to a factor of about 1 + 1e-15 ln(1/p), which MARGIN
covers.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float64, Int64, Key

from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy.coins import ZeroRuns, join, upper_half_uniform
from dpsynth_jax.privacy.keys import draw_words, typed_key
from dpsynth_jax.pytree import pytree

MARGIN = 1 + 1e-9
# Beyond this, draws could leave the integers that float64 holds exactly.
MAX_SCALE = 2.0**46
LN2 = math.log(2)


@pytree
class DiscreteLaplace:
    """Mass proportional to exp(-|k| / scale) on the integers."""

    scale: Float64[Array, "*#cells"]

    @property
    def variance(self) -> Array:
        return 2 * jnp.exp(-1 / self.scale) / jnp.expm1(-1 / self.scale) ** 2

    def tail(self, probability: float) -> Array:
        """A level that the noise reaches with at most this probability."""
        return self.scale * -math.log(probability)

    def sample(self, key: Key[Array, ""], shape: tuple[int, ...]) -> Int64[Array, "*cells"]:
        return _sample(key, self.scale, 1, shape)


@pytree
class DiscreteGaussian:
    """Mass proportional to exp(-k^2 / (2 scale^2)) on the integers."""

    scale: Float64[Array, "*#cells"]

    @property
    def variance(self) -> Array:
        """An upper bound, and exact to 1e-6 from a scale of 1."""
        return self.scale**2

    def tail(self, probability: float) -> Array:
        """A level that the noise reaches with at most this probability, as it is sub-Gaussian."""
        return self.scale * math.sqrt(-2 * math.log(probability))

    def sample(self, key: Key[Array, ""], shape: tuple[int, ...]) -> Int64[Array, "*cells"]:
        return _sample(key, self.scale, 2, shape)


Noise = DiscreteLaplace | DiscreteGaussian


def can_sample(scale: Float64[Array, "*cells"]) -> Bool[Array, "*cells"]:
    return (scale > 0) & (scale <= MAX_SCALE)


def _sample(key: Array, scale: Array, power: int, shape: tuple[int, ...]) -> Array:
    """Draw from the mass exp(-(|k| / scale)^power / power); cells of an invalid scale get 0."""
    require_x64()
    scale = jnp.asarray(scale, jnp.float64)
    scale = scale.reshape((1,) * (len(shape) - scale.ndim) + scale.shape)
    # Trailing cells that share a scale fill up from one pool, so that no slow cell holds them up.
    split = max((axis + 1 for axis, size in enumerate(scale.shape) if size != 1), default=0)
    rows = jnp.broadcast_to(scale.reshape(scale.shape[:split]), shape[:split]).reshape(-1, 1)
    return _sample_rows(typed_key(key), rows, power, math.prod(shape[split:])).reshape(shape)


def _sample_rows(key: Array, scale: Float64[Array, "rows 1"], power: int, size: int) -> Array:
    valid = can_sample(scale)
    scale = jnp.where(valid, scale, 1.0)
    # The mass halves within one block, and is log-concave, so the proposal covers it everywhere.
    width = (scale * (power * LN2) ** (1 / power) * MARGIN).astype(jnp.int64) + 1
    pool = (len(scale), 2 * size + 4 * math.isqrt(size) + 2)
    row = np.arange(len(scale))[:, None]

    def propose(state: tuple) -> tuple:
        key, runs, filled, draws = state
        key, words = draw_words(key, (6, *pool))
        runs = runs.extend(words[:2])
        block, depth = runs.length
        bits = join(words[2], words[3])
        negative, rest = (bits & 1) == 1, (bits >> 1).astype(jnp.int64)
        offset = jax.lax.rem(rest, jnp.broadcast_to(width, pool))
        unbiased = rest - offset <= np.iinfo(np.int64).max - width
        magnitude = block * width + offset

        log_ratio = block * LN2 - (magnitude / scale) ** power / power
        log_uniform = jnp.log(upper_half_uniform(join(words[4], words[5]))) - depth * LN2
        # The whole pool waits for an open run: skipping it would thin the far tail.
        waiting = runs.open.any()
        accept = (log_uniform < log_ratio) & unbiased & ~(negative & (magnitude == 0)) & ~waiting

        place = filled + jnp.cumsum(accept, axis=1, dtype=jnp.int32)
        draws = draws.at[row, jnp.where(accept, place - 1, size)].set(
            jnp.where(negative, -magnitude, magnitude), mode="drop"
        )
        runs = ZeroRuns(jnp.where(waiting, runs.length, 0), runs.open | ~waiting)
        return key, runs, place[:, -1:], draws

    filled = jnp.where(valid, 0, size).astype(jnp.int32)
    start = key, ZeroRuns.start((2, *pool)), filled, jnp.zeros((len(scale), size), jnp.int64)
    *_, draws = jax.lax.while_loop(lambda state: (state[2] < size).any(), propose, start)
    return draws
