"""The two ways in which a private statistic becomes public: added noise and private selection."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Int64, Key

from dpsynth_jax.precision import require_x64
from dpsynth_jax.privacy.accounting import Cost
from dpsynth_jax.privacy.coins import ZeroRuns, join, upper_half_uniform
from dpsynth_jax.privacy.keys import draw_words, typed_key
from dpsynth_jax.privacy.neighbours import Sensitivity
from dpsynth_jax.privacy.noise import (
    LN2,
    MARGIN,
    DiscreteGaussian,
    DiscreteLaplace,
    Noise,
    can_sample,
)
from dpsynth_jax.pytree import pytree, static


@pytree
class Spending:
    """What one step cost. `cost` and `scale` may be arrays over its parts; unused parts cost 0."""

    cost: Cost
    scale: Float[Array, "*parts"]
    mechanism: str = static()

    @classmethod
    def of(cls, noise: Noise, cost: Cost) -> "Spending":
        law = "Laplace" if isinstance(noise, DiscreteLaplace) else "Gaussian"
        return cls(cost, noise.scale, f"discrete {law}")


@pytree
class Measurement:
    """A noisy statistic, with all that an analyst needs to reason about it."""

    value: Int64[Array, "*cells"]
    noise: Noise
    cost: Cost

    @property
    def spending(self) -> Spending:
        return Spending.of(self.noise, self.cost)


def calibrate(sensitivity: Sensitivity, cost: Cost) -> Noise:
    """Laplace noise for a pure cost, Gaussian for zCDP. A cost of 0 gives an infinite scale."""
    require_x64()
    # The host's own costs stay in NumPy, where JAX would compile each step.
    xp: Any = np if isinstance(cost.amount, np.float64) and cost.amount > 0 else jnp
    amount = xp.asarray(cost.amount, np.float64)
    if cost.pure:
        return DiscreteLaplace(MARGIN * sensitivity.l1 / amount)
    return DiscreteGaussian(MARGIN * sensitivity.l2 / xp.sqrt(2 * amount))


def measure(
    key: Key[Array, ""], sums: Int[Array, "*cells"], sensitivity: Sensitivity, cost: Cost
) -> Measurement:
    """Add integer noise to integer sums.

    An array of costs measures several statistics at once: shaped (tables, 1) against sums of
    (tables, cells), each table has the given sensitivity and its own cost. A table whose cost
    is 0, or is no valid number, comes back as zeros.
    """
    if not jnp.issubdtype(sums.dtype, jnp.integer):
        raise TypeError(f"Noise protects only integer statistics, not {sums.dtype}.")
    noise = calibrate(sensitivity, cost)
    noisy = sums.astype(jnp.int64) + noise.sample(key, sums.shape)
    return Measurement(jnp.where(can_sample(noise.scale), noisy, 0), noise, cost)


def _gumbel(key: Array, shape: tuple[int, ...]) -> Array:
    """Gumbel draws whose upper tail, which lets a poor candidate win, is never cut."""

    def extend(state: tuple) -> tuple:
        key, words = draw_words(state[0], (3, *shape))
        return key, state[1].extend(words[0]), join(words[1], words[2])

    start = typed_key(key), ZeroRuns.start(shape), jnp.zeros(shape, jnp.uint64)
    _, runs, bits = jax.lax.while_loop(lambda state: state[1].open.any(), extend, start)
    log_uniform = jnp.log(upper_half_uniform(bits)) - runs.length * LN2
    # -log(1 - u) equals u to the last bit long before exp underflows.
    return jnp.where(runs.length > 60, -log_uniform, -jnp.log(-jnp.log1p(-jnp.exp(log_uniform))))


def select(
    key: Key[Array, ""],
    scores: Float[Array, "groups options"],
    sensitivity: float | Array,
    cost: Cost,
    picks: int,
    used: int | Array | None = None,
) -> tuple[Int[Array, " picks"], Int[Array, " picks"], Spending]:
    """Choose `picks` distinct groups, best first, and one option of each.

    One person moves no score by more than `sensitivity`. A score of -inf, set from public values,
    rules a candidate out; such candidates come last. `used` (it may be traced) says how many
    picks share the cost, and the others come back as -1.

    Ranking by Gumbel noise equals running the exponential mechanism once for each pick, each time
    without the groups already chosen. A run at epsilon is epsilon^2 / 8-zCDP (Cesar and Rogers,
    2021).
    """
    require_x64()
    used = picks if used is None else used
    each = jnp.asarray(cost.amount, jnp.float64) / jnp.maximum(used, 1)
    scale = MARGIN * 2 * sensitivity / (each if cost.pure else jnp.sqrt(8 * each))
    # Gaps to the best score are small where it matters, so that no rounding swallows the noise.
    # Without a valid scale, the choice ignores the scores.
    weight = jnp.where(can_sample(scale), (scores - jnp.max(scores)) / scale, 0.0)
    noisy = jnp.where(scores == -jnp.inf, -jnp.inf, weight + _gumbel(key, scores.shape))
    _, groups = jax.lax.top_k(noisy.max(axis=1), picks)
    options = noisy[groups].argmax(axis=1)
    paid = jnp.arange(picks) < used
    spending = Spending(cost, scale, "exponential mechanism")
    return jnp.where(paid, groups, -1), jnp.where(paid, options, -1), spending
