"""The result of an inference, and the options that shape it."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from dpsynth_jax.precision import with_x64
from dpsynth_jax.pumba import checks

Target = Literal["population", "table"]
Variant = Literal["sampling", "moments"]


@dataclasses.dataclass(frozen=True)
class Options:
    """The static arguments that every model shares."""

    n_draws: int
    target: Target
    variant: Variant

    def __post_init__(self) -> None:
        checks.require_several("n_draws", self.n_draws)
        checks.require_choice("target", self.target, Target)
        checks.require_choice("variant", self.variant, Variant)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Posterior:
    """Draws of the parameters. Under `vmap`, every field and method gains the leading axes.

    Attributes
    ----------
    draws
        Under the moment variant, these come from the normal with `mean` and `covariance`.
    mean
        The point estimate.
    noise_share
        The part of each parameter's variance that is due to privacy noise.
    n_gibbs
        How many draws rejection could not supply, so that a Gibbs chain did.
    pooled_covariance
        The moment variant's covariance, or None under the sampling variant.
    """

    draws: Float[Array, "draws parameters"]
    mean: Float[Array, " parameters"]
    noise_share: Float[Array, " parameters"]
    n_gibbs: Int[Array, ""]
    pooled_covariance: Float[Array, "parameters parameters"] | None = None

    @property
    @with_x64
    def covariance(self) -> Float[Array, "parameters parameters"]:
        if self.pooled_covariance is not None:
            return self.pooled_covariance
        return sample_covariance(self.draws)

    @property
    @with_x64
    def sd(self) -> Float[Array, " parameters"]:
        if self.pooled_covariance is None:
            return jnp.std(self.draws, axis=-2, ddof=1)
        return jnp.sqrt(jnp.diagonal(self.pooled_covariance, axis1=-2, axis2=-1))

    @with_x64
    def select(self, parameters: int | Sequence[int]) -> "Posterior":
        """The posterior of some parameters only."""
        chosen = np.arange(self.mean.shape[-1])[np.ravel(parameters)]
        covariance = self.pooled_covariance
        if covariance is not None:
            covariance = covariance[..., chosen[:, None], chosen]
        draws, mean, share = (
            jnp.stack([each[..., j] for j in chosen], -1)
            for each in (self.draws, self.mean, self.noise_share)
        )
        return Posterior(draws, mean, share, self.n_gibbs, covariance)

    @with_x64
    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Lower and upper limits for each parameter, with equal tails."""
        checks.require_level(level)
        if self.pooled_covariance is not None:
            return normal_interval(self.mean, self.sd, level)
        return equal_tails(self.draws, level)


def sample_covariance(draws: Float[Array, "*batch draws parameters"]) -> Array:
    centred = draws - draws.mean(-2, keepdims=True)
    return jnp.matmul(centred.mT, centred, precision="highest") / (draws.shape[-2] - 1)


def normal_interval(mean: Array, sd: Array, level: float) -> tuple[Array, Array]:
    half_width = statistics.NormalDist().inv_cdf((1 + level) / 2) * sd
    return mean - half_width, mean + half_width


@functools.partial(jax.jit, static_argnames="level")
def equal_tails(
    draws: Float[Array, "*batch draws parameters"], level: float
) -> tuple[Array, Array]:
    """The quantiles that `jnp.quantile` gives, by selecting the tails instead of sorting."""
    values = draws.mT
    position = (1 - level) / 2 * (values.shape[-1] - 1)
    rank = math.floor(position)
    # Only float32 selection is quick. Measured from the value nearest zero, it can confuse two
    # draws only if they differ by under 1e-7 of both their size and the draws' range.
    origin = jnp.clip(0, values.min(-1, keepdims=True), values.max(-1, keepdims=True))
    keys = (values - origin).astype(jnp.float32)

    def limit(keys: Array) -> Array:
        # Without the barrier, XLA turns a sliced top_k into a full sort.
        _, order = lax.optimization_barrier(lax.top_k(keys, rank + 2))
        pair = jnp.take_along_axis(values, order[..., rank:], -1)
        return pair[..., 0] + (position - rank) * (pair[..., 1] - pair[..., 0])

    return limit(-keys), limit(keys)
