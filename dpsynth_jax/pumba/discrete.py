"""Discrete Laplace and Gaussian noise on a range of integers, for imputing counts.

These use floating point and serve post-processing only; `privacy/` draws the noise that protects.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.util import promote_shapes

from dpsynth_jax.pumba.distributions import StableTruncated, TruncatedGaussian, TruncatedLaplace
from dpsynth_jax.pumba.variates import Shape

# Up to this sd, the integers within WINDOW of the mode hold all of a discrete Gaussian's mass.
ENUMERATED_SD = 4.0
WINDOW = 32


class RoundedTruncated(dist.Distribution):
    """A continuous law cut into one cell for each integer from `low` to `high`."""

    arg_constraints: ClassVar = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "low": constraints.dependent(is_discrete=True, event_dim=0),
        "high": constraints.dependent(is_discrete=True, event_dim=0),
    }
    continuous: ClassVar[type[StableTruncated]]

    def __init__(
        self,
        loc: ArrayLike = 0,
        scale: ArrayLike = 1.0,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        *,
        validate_args: bool | None = None,
    ) -> None:
        parameters = [jnp.asarray(each, float) for each in (loc, scale, low, high)]
        self.loc, self.scale, self.low, self.high = promote_shapes(*parameters)
        shape = jnp.broadcast_shapes(*(each.shape for each in parameters))
        super().__init__(shape, validate_args=validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(self.low, self.high)

    def _centre_cell(self) -> Array | float:
        """Half the width of the cell at `loc`. All other cells are one wide."""
        return 0.5

    def _upper_edge(self, value: Array) -> Array:
        return value + 0.5 + jnp.where(value >= self.loc, 1, -1) * (self._centre_cell() - 0.5)

    def _unrounded(self) -> StableTruncated:
        low, high = self._upper_edge(self.low - 1), self._upper_edge(self.high)
        return self.continuous(self.loc, self.scale, low, high, validate_args=False)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        draws = self._unrounded().sample(key, sample_shape)
        rounded = jnp.round(draws - jnp.sign(draws - self.loc) * (self._centre_cell() - 0.5))
        return jnp.clip(rounded, self.low, self.high).astype(int)

    def _log_mass(self, value: Array) -> Array:
        return self._unrounded().log_share(self._upper_edge(value - 1), self._upper_edge(value))

    def log_prob(self, value: ArrayLike) -> Array:
        value = jnp.asarray(value, float)
        return jnp.where(self.support(value), self._log_mass(value), -jnp.inf)


class TruncatedDiscreteLaplace(RoundedTruncated):
    """Mass in proportion to exp(-|k - loc| / scale), exactly, for an integer `loc`."""

    continuous = TruncatedLaplace

    def _centre_cell(self) -> Array:
        # Solves 2 (1 - exp(-c / b)) = exp((1 - c) / b) (1 - exp(-1 / b)), so that the centre's
        # mass continues the geometric sequence of its neighbours'.
        return 1 + self.scale * jnp.log1p(jnp.expm1(-1 / self.scale) / 2)


class TruncatedDiscreteGaussian(RoundedTruncated):
    """Mass in proportion to exp(-(k - loc)^2 / (2 scale^2)).

    Exact up to a scale of 4. Above that it is a rounded normal, within 0.002 in total variation.
    """

    continuous = TruncatedGaussian

    def _mode(self) -> Array:
        return jnp.broadcast_to(jnp.clip(jnp.round(self.loc), self.low, self.high), self.shape())

    def _log_kernel(self, value: Array) -> Array:
        mode = self._mode()
        log_kernel = -(value - mode) * (value + mode - 2 * self.loc) / (2 * self.scale**2)
        return jnp.where((value < self.low) | (value > self.high), -jnp.inf, log_kernel)

    def _window(self) -> Array:
        return jax.vmap(lambda k: self._log_kernel(self._mode() + k))(
            jnp.arange(-WINDOW, WINDOW + 1)
        )

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        index = jax.random.categorical(key, self._window(), 0, self.shape(sample_shape))
        exact = self._mode().astype(int) + index - WINDOW
        return jnp.where(self.scale <= ENUMERATED_SD, exact, super().sample(key, sample_shape))

    def _log_mass(self, value: Array) -> Array:
        exact = self._log_kernel(value) - jax.nn.logsumexp(self._window(), 0)
        return jnp.where(self.scale <= ENUMERATED_SD, exact, super()._log_mass(value))
