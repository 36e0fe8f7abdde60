"""NumPyro distributions for the two steps, fit for use in any NumPyro model.

NumPyro's own truncated laws return infinities or wrong values from about ten scales out, and a
release can put the support much further away than that. These subclasses do not.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro.distributions import constraints
from numpyro.distributions.util import validate_sample

from dpsynth_jax.pumba import linalg, variates
from dpsynth_jax.pumba.tails import LaplaceTail, NormalTail
from dpsynth_jax.pumba.variates import Shape


class BernsteinVonMises(dist.MultivariateNormal):
    """The large-sample posterior for each of a batch of estimates: normal, with its covariance.

    Arguments are laid out as `linalg` has them, and draws are made from that layout directly. Any
    `root` with root' root = covariance saves factorising it.
    """

    pytree_data_fields = ("estimate", "root")

    def __init__(
        self, estimate: linalg.Vector, covariance: linalg.Matrix, root: linalg.Matrix = None
    ) -> None:
        factor = linalg.cholesky(linalg.as_matrix(covariance))
        self.estimate, self.root = estimate, factor if root is None else root
        loc, scale_tril = jnp.asarray(estimate).T, jnp.asarray(factor).T
        super().__init__(loc, scale_tril=scale_tril, validate_args=False)

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        if sample_shape:
            return super().sample(key, sample_shape)
        errors = linalg.combine(
            variates.normal(key, self.event_shape + self.batch_shape), self.root
        )
        return jnp.stack([a + b for a, b in zip(self.estimate, errors, strict=True)]).T


class Standardised(NamedTuple):
    """An interval as `tails` wants it, and the way back: x = nearest + step * offset."""

    a: Array
    width: Array
    nearest: Array
    step: Array


class StableTruncated(dist.TwoSidedTruncatedDistribution):
    """A location-scale law on [low, high]. A bound left out, or infinite, does not bind."""

    family: ClassVar[Any]
    tail: ClassVar[type[LaplaceTail] | type[NormalTail]]

    def __init__(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        low: ArrayLike = -np.inf,
        high: ArrayLike = np.inf,
        *,
        validate_args: bool | None = None,
    ) -> None:
        loc, scale = jnp.asarray(loc, float), jnp.asarray(scale, float)
        base = self.family(loc, scale, validate_args=validate_args)
        super().__init__(base, low, high, validate_args=validate_args)
        # NUTS maps an interval to the line through its width, which must then be finite.
        if _never_binds(high):
            self._support = (
                constraints.real if _never_binds(low) else constraints.greater_than_eq(low)
            )
        elif _never_binds(low):
            self._support = constraints.less_than_eq(high)

    def _standardise(self, low: ArrayLike, high: ArrayLike) -> Standardised:
        loc, scale = self.base_dist.loc, self.base_dist.scale
        nearest = jnp.clip(loc, low, high)
        reach = self.tail.reach * scale
        left, right = jnp.minimum(nearest - low, reach), jnp.minimum(high - nearest, reach)
        reflect = (loc > nearest) | (left > right)
        a = jnp.abs(loc - nearest) - jnp.minimum(left, right)
        return Standardised(a / scale, (left + right) / scale, nearest, (1 - 2 * reflect) * scale)

    def _log_kernel(self, value: ArrayLike, whole: Standardised) -> Array:
        return -self.tail.decay(jnp.maximum(whole.a, 0), (value - whole.nearest) / whole.step)

    def log_share(self, low: ArrayLike, high: ArrayLike) -> Array:
        """Log probability of [low, high], which lies within the bounds."""
        whole, part = self._standardise(self.low, self.high), self._standardise(low, high)
        return (
            self._log_kernel(part.nearest, whole)
            + self.tail.log_mass(part.a, part.width)
            - self.tail.log_mass(whole.a, whole.width)
        )

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        whole = self._standardise(self.low, self.high)
        log_normaliser = self.tail.log_mass(whole.a, whole.width) + jnp.log(self.base_dist.scale)
        return self._log_kernel(value, whole) - log_normaliser

    def cdf(self, value: ArrayLike) -> Array:
        inside = jnp.clip(value, self.low, self.high)
        return jnp.where(inside > self.low, jnp.exp(self.log_share(self.low, inside)), 0)

    def icdf(self, q: ArrayLike) -> Array:
        a, width, nearest, step = self._standardise(self.low, self.high)
        # One float short of each end, since 1 - q rounds and a bound may be infinite.
        margin = jnp.finfo(a.dtype).eps
        u = jnp.clip(jnp.where(step < 0, 1 - q, q), margin, 1 - margin)
        return jnp.clip(nearest + step * self.tail.quantile(a, width, u), self.low, self.high)

    def _quadrature_nodes(self) -> tuple[Array, Array]:
        """Tanh-sinh nodes in the quantile: closed-form moments cancel to nothing in a far tail."""
        t = np.linspace(-3, 3, 385).reshape(-1, *[1] * len(self.batch_shape))
        u = (1 + np.tanh(np.pi / 2 * np.sinh(t))) / 2
        weights = u * (1 - u) * np.cosh(t)
        return self.icdf(u), jnp.asarray(weights / weights.sum())

    @property
    def mean(self) -> Array:
        values, weights = self._quadrature_nodes()
        return (weights * values).sum(0)

    @property
    def variance(self) -> Array:
        values, weights = self._quadrature_nodes()
        return (weights * (values - self.mean) ** 2).sum(0)


class TruncatedLaplace(StableTruncated):
    family = dist.Laplace
    tail = LaplaceTail


class TruncatedGaussian(StableTruncated):
    family = dist.Normal
    tail = NormalTail


def _never_binds(bound: ArrayLike) -> bool:
    return not isinstance(bound, jax.core.Tracer) and bool(np.isinf(bound).all())
