"""The noise laws that an analyst is told about. Each is a pytree that broadcasts over statistics.

Integer noise is described by the continuous law with the same scale, whose variance is no smaller.
"""

import abc
import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from dpsynth_jax.pumba import variates
from dpsynth_jax.pumba.distributions import StableTruncated, TruncatedGaussian, TruncatedLaplace
from dpsynth_jax.pumba.variates import Shape


class Noise(abc.ABC):
    """Additive noise, symmetric about zero and independent between statistics."""

    @property
    @abc.abstractmethod
    def variance(self) -> Array: ...

    @abc.abstractmethod
    def sample(self, key: Array, shape: Shape) -> Array:
        """Draws for imputation and simulation. They are too coarse to protect real data."""

    @abc.abstractmethod
    def truncated(self, centre: ArrayLike, low: ArrayLike, high: ArrayLike) -> StableTruncated:
        """The law of `centre` plus noise, given that it lies in [low, high]."""

    @abc.abstractmethod
    def summed(self, terms: ArrayLike) -> "Noise":
        """The noise on a sum of `terms` statistics, each with this noise."""

    def log_kernel(self, error: Array) -> Array:
        """The log density of `error`, less that of zero."""
        law = self.truncated(0.0, -math.inf, math.inf)
        return -law.tail.decay(jnp.zeros(()), error / law.base_dist.scale)

    def __getitem__(self, index: object) -> Self:
        return jax.tree.map(lambda parameter: jnp.asarray(parameter)[index], self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gaussian(Noise):
    sd: ArrayLike

    @property
    def variance(self) -> Array:
        return jnp.square(self.sd)

    def sample(self, key: Array, shape: Shape) -> Array:
        return variates.normal(key, shape) * self.sd

    def truncated(self, centre: ArrayLike, low: ArrayLike, high: ArrayLike) -> StableTruncated:
        return TruncatedGaussian(centre, self.sd, low, high, validate_args=False)

    def summed(self, terms: ArrayLike) -> Noise:
        return Gaussian(self.sd * jnp.sqrt(terms))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Laplace(Noise):
    scale: ArrayLike

    @property
    def variance(self) -> Array:
        return 2 * jnp.square(self.scale)

    def sample(self, key: Array, shape: Shape) -> Array:
        return variates.laplace(key, shape) * self.scale

    def truncated(self, centre: ArrayLike, low: ArrayLike, high: ArrayLike) -> StableTruncated:
        return TruncatedLaplace(centre, self.scale, low, high, validate_args=False)

    def summed(self, terms: ArrayLike) -> Noise:
        return LaplaceSum(self.scale, terms)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LaplaceSum(Noise):
    """The sum of `terms` independent Laplace draws of one scale."""

    scale: ArrayLike
    terms: ArrayLike

    @property
    def variance(self) -> Array:
        return 2 * jnp.square(self.scale) * self.terms

    def sample(self, key: Array, shape: Shape) -> Array:
        # Each term is a normal with exponential variance, and the variances add.
        mixing_key, normal_key = variates.split(key)
        mixing = variates.gamma(mixing_key, self.terms, shape)
        return jnp.sqrt(2 * mixing) * variates.normal(normal_key, shape) * self.scale

    def truncated(self, centre: ArrayLike, low: ArrayLike, high: ArrayLike) -> StableTruncated:
        """No closed form exists, so this is the Laplace law with the same variance."""
        return Laplace(self.scale * jnp.sqrt(self.terms)).truncated(centre, low, high)

    def summed(self, terms: ArrayLike) -> Noise:
        return LaplaceSum(self.scale, jnp.multiply(self.terms, terms))
