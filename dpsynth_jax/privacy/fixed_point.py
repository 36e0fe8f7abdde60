"""Real statistics, released as integers on a grid with integer noise."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float64, Key

from dpsynth_jax.privacy.accounting import Cost
from dpsynth_jax.privacy.neighbours import Sensitivity
from dpsynth_jax.privacy.noise import Noise, can_sample
from dpsynth_jax.privacy.release import calibrate
from dpsynth_jax.pytree import pytree

# The noise spans about this many grid steps, so that rounding adds next to nothing to it.
STEPS_PER_SCALE = 2.0**40
# Within these, every draw times the step is an exact, normal float.
SMALLEST_SCALE, LARGEST_SCALE = 1e-280, 1e280
LARGEST_FLOAT = float(np.finfo(np.float64).max)
EXPONENT_BITS = 0x7FF << 52


@pytree
class RealMeasurement:
    """A noisy statistic in its own units. `noise` counts in multiples of `step`.

    Where the sensitivity and cost allow no noise, `valid` is False and `value` holds zeros.
    """

    value: Float64[Array, "*cells"]
    step: Float64[Array, ""]
    noise: Noise
    cost: Cost
    valid: Bool[Array, ""]

    @property
    def scale(self) -> Float64[Array, ""]:
        """The Laplace scale or Gaussian sd, in the statistic's units."""
        return self.noise.scale * self.step


def _power_of_two_below(number: Array) -> Array:
    exponent = jax.lax.bitcast_convert_type(number, jnp.int64) & EXPONENT_BITS
    return jax.lax.bitcast_convert_type(exponent, jnp.float64)


def measure_reals(
    key: Key[Array, ""], values: Float[Array, "*cells"], sensitivity: Sensitivity, cost: Cost
) -> RealMeasurement:
    """Release real values: with Laplace noise for a pure cost, and Gaussian for zCDP.

    Rounding to the grid moves two neighbours at most one more step apart in every cell, and the
    sensitivity counts that. The step is a power of two, so the rounded value and the noise are
    exact floats at any magnitude. Their float sum is the correctly rounded integer sum, which is
    post-processing. NaN counts as 0, and an infinity as the largest float.
    """
    values = jnp.asarray(values)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        raise TypeError(f"Use `measure` for {values.dtype} statistics: floats would round them.")
    ideal = calibrate(sensitivity, cost).scale
    step = _power_of_two_below(ideal / STEPS_PER_SCALE)
    cells = values.size
    in_steps = Sensitivity(sensitivity.l1 / step + cells, sensitivity.l2 / step + math.sqrt(cells))
    noise = calibrate(in_steps, cost)
    valid = (ideal >= SMALLEST_SCALE) & (ideal <= LARGEST_SCALE) & can_sample(noise.scale)

    values = jnp.nan_to_num(values.astype(jnp.float64))
    # From 2^52 steps on, every float lies on the grid already, and dividing could overflow.
    rounded = jnp.where(jnp.abs(values) < 2.0**52 * step, jnp.round(values / step) * step, values)
    noisy = jnp.clip(
        rounded + noise.sample(key, values.shape) * step, -LARGEST_FLOAT, LARGEST_FLOAT
    )
    return RealMeasurement(jnp.where(valid, noisy, 0.0), step, noise, cost, valid)
