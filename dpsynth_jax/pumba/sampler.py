"""The two-step sampler of Awan, Chen and Molinari, for any noise law, support and model."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from dpsynth_jax.errors import InputError
from dpsynth_jax.pumba import checks, variates
from dpsynth_jax.pumba.batching import per_release
from dpsynth_jax.pumba.distributions import BernsteinVonMises
from dpsynth_jax.pumba.imputation import impute
from dpsynth_jax.pumba.noise import Noise
from dpsynth_jax.pumba.posterior import Options, Posterior, Target, Variant, sample_covariance
from dpsynth_jax.pumba.supports import Points, Region, Support

Draws = Float[Array, "draws parameters"]


class Analysis(abc.ABC):
    """What an analyst would do with the confidential statistics, for a batch of imputed ones."""

    support: Support

    @abc.abstractmethod
    def analyse(self, points: Points) -> dist.Distribution:
        """The non-private posterior given each point. Its mean is that point's estimate."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model(Analysis):
    """A user's model: a support, and one of two JAX functions of a vector of statistics.

    Attributes
    ----------
    estimator
        Returns an efficient estimate and its covariance.
    posterior
        Returns the exact non-private posterior, as a NumPyro distribution that has a mean.
    """

    support: Support
    estimator: Callable[[Array], tuple[ArrayLike, ArrayLike]] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )
    posterior: Callable[[Array], dist.Distribution] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )

    def analyse(self, points: Points) -> dist.Distribution:
        if self.estimator is not None and self.posterior is None:
            estimates, covariances = jax.vmap(self._estimate, -1, -1)(points)
            return BernsteinVonMises(estimates, covariances)
        if self.posterior is not None and self.estimator is None:
            return _Mapped(self.posterior, points)
        raise InputError("A model needs either an estimator or a posterior, and not both.")

    def _estimate(self, statistics: Array) -> tuple[Array, Array]:
        assert self.estimator is not None
        estimate, covariance = (jnp.asarray(part, float) for part in self.estimator(statistics))
        size = estimate.size
        if covariance.size != size**2:
            raise InputError(
                f"The estimator's covariance must be {size} by {size}, not {covariance.shape}."
            )
        return estimate.reshape(size), covariance.reshape(size, size)


class _Mapped(dist.Distribution):
    """One distribution for each point, with its values flattened to a vector."""

    def __init__(self, posterior: Callable[[Array], dist.Distribution], points: Points) -> None:
        self.posterior, self.points = posterior, points.T
        super().__init__(validate_args=False)

    @property
    def mean(self) -> Draws:
        return jax.vmap(lambda point: jnp.ravel(self.posterior(point).mean))(self.points)

    def sample(self, key: Array) -> Draws:
        keys = jax.random.split(jax.random.key(key), len(self.points))
        return jax.vmap(lambda k, point: self.posterior(point).sample(k).ravel())(keys, self.points)


def infer(
    key: Array,
    noisy: ArrayLike,
    noise: Noise,
    model: Model,
    n_draws: int = 1000,
    *,
    target: Target = "population",
    variant: Variant = "sampling",
) -> Posterior:
    """The posterior of a user's model, from a vector of statistics published with `noise` added.

    `target="table"` asks for the estimate that the confidential table itself would give.
    `variant="moments"` pools means and covariances into a normal, and so needs fewer draws.
    """
    statistics = checks.as_floats("noisy", noisy)
    if statistics.ndim != 1:
        raise InputError(f"noisy must be a vector, not an array of shape {statistics.shape}.")
    noise = checks.require_positive(checks.as_noise(noise, statistics.shape))
    if isinstance(model.support, Region):
        _check_interior(model.support, statistics.shape)
    return two_step(key, statistics, noise, model, Options(n_draws, target, variant))


def _check_interior(region: Region, shape: variates.Shape) -> None:
    interior = checks.as_floats("The region's interior point", region.interior)
    if interior.shape != shape:
        raise InputError(f"The interior point has shape {interior.shape}, but noisy has {shape}.")
    checks.require(bool, region.test(interior), message="The interior point fails its own test.")


@functools.partial(jax.jit, static_argnames="options")
@per_release
def two_step(key: Array, noisy: Array, noise: Noise, model: Any, options: Options) -> Posterior:
    impute_key, draw_key = variates.split(key)
    points, n_gibbs = impute(impute_key, noisy, noise, model.support, options.n_draws)
    return second_step(draw_key, model.analyse(points), n_gibbs, options)


def second_step(
    key: Array, conditional: dist.Distribution, n_gibbs: Array, options: Options
) -> Posterior:
    """Add the sampling error that the confidential table would have left."""
    draw_key, pool_key = variates.split(key)
    estimates = conditional.mean
    if options.target == "table":
        return pool(pool_key, estimates, estimates, n_gibbs, options)
    if options.variant == "moments" and isinstance(conditional, BernsteinVonMises):
        within = conditional.covariance_matrix.mean(0)
        return pool(pool_key, estimates, estimates, n_gibbs, options, within)
    return pool(pool_key, estimates, conditional.sample(draw_key), n_gibbs, options)


def pool(
    key: Array,
    estimates: Draws,
    draws: Draws,
    n_gibbs: Array,
    options: Options,
    within: Array | float = 0.0,
) -> Posterior:
    """The posterior of `draws`, whose covariance lacks `within`. `estimates` carry only noise."""
    noise_variance = estimates.T.var(-1, ddof=1)
    if options.variant == "sampling":
        mean, covariance, variance = draws.T.mean(-1), None, draws.T.var(-1, ddof=1)
    else:
        mean, covariance = draws.mean(0), sample_covariance(draws) + within
        variance = jnp.diagonal(covariance)
        # Cholesky would fail where parameters are tied, as shares that sum to one are.
        sd = jnp.sqrt(jnp.where(variance > 0, variance, 1))
        values, vectors = jnp.linalg.eigh(covariance / jnp.outer(sd, sd))
        root = sd[:, None] * vectors * jnp.sqrt(jnp.maximum(values, 0))
        z = variates.normal(key, (options.n_draws, len(mean)))
        draws = mean + jnp.matmul(z, root.T, precision="highest")
    noise_share = jnp.where(variance > 0, jnp.minimum(noise_variance / variance, 1), 0)
    return Posterior(draws, mean, noise_share, n_gibbs, covariance)
