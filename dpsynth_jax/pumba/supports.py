"""Sets that contain every possible value of the confidential statistics.

Methods take a batch of points with the statistics first and the draws last, which is the layout
that vectorises. `noisy` and `noise` arrive as columns, so that they broadcast against it.
"""

import abc
import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from dpsynth_jax.pumba import variates
from dpsynth_jax.pumba.noise import Noise

Points = Float[Array, "statistics draws"]
Column = Float[Array, "statistics 1"]

BISECTIONS = 52
# Noise further out than this many sds has no weight in float64, under either law.
NOISE_REACH = 40


class Support(abc.ABC):
    """Step 1's target is the noise's density around the release, restricted to this set."""

    @abc.abstractmethod
    def contains(self, points: Points) -> Bool[Array, " draws"]: ...

    @abc.abstractmethod
    def start(self, noisy: Column, noise: Noise) -> Column:
        """A point inside the set, from which Gibbs chains begin."""

    def propose(
        self, key: Array, noisy: Column, noise: Noise, count: int
    ) -> tuple[Points, Bool[Array, " draws"]]:
        """Points, and which of them to accept as exact draws."""
        points = noisy + noise.sample(key, (len(noisy), count))
        return points, self.contains(points)

    def interval(
        self, points: Points, index: Array, noisy: Column, noise: Noise
    ) -> tuple[Array, Array]:
        """How low and how high one statistic can go while the others stay, found by bisection."""
        value = points[index]
        reach = jnp.abs(value - noisy[index]) + NOISE_REACH * jnp.sqrt(noise[index].variance)

        def halve(step: Array, inside: Array) -> Array:
            trial = inside + jnp.stack([-reach, reach]) * 0.5**step
            fits = jax.vmap(lambda end: self.contains(points.at[index].set(end)))(trial)
            return jnp.where(fits, trial, inside)

        low, high = lax.fori_loop(0, BISECTIONS, halve, jnp.stack([value, value]))
        return low, high

    def sweep(self, key: Array, points: Points, noisy: Column, noise: Noise) -> Points:
        """Redraw each statistic in turn from its noise law, truncated to where it can go."""
        uniforms = variates.uniform(key, points.shape)

        def redraw(index: Array, points: Points) -> Points:
            low, high = self.interval(points, index, noisy, noise)
            value = noise[index].truncated(noisy[index], low, high).icdf(uniforms[index])
            return points.at[index].set(jnp.where(low < high, value, points[index]))

        return lax.fori_loop(0, len(points), redraw, points)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Region(Support):
    """A convex set, given by a JAX test of one vector of statistics and by one point inside."""

    test: Callable[[Array], Array] = dataclasses.field(metadata={"static": True})
    interior: ArrayLike

    def contains(self, points: Points) -> Bool[Array, " draws"]:
        return jax.vmap(self.test, -1)(points)

    def start(self, noisy: Column, noise: Noise) -> Column:
        return jnp.asarray(self.interior, float).reshape(noisy.shape)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Box(Support):
    """Each statistic between its own bounds, which may be infinite. No draw is ever rejected."""

    low: ArrayLike
    high: ArrayLike

    def _bounds(self) -> tuple[Column, Column]:
        low, high = (jnp.asarray(end, float).reshape(-1, 1) for end in (self.low, self.high))
        return low, high

    def contains(self, points: Points) -> Bool[Array, " draws"]:
        low, high = self._bounds()
        return ((low <= points) & (points <= high)).all(0)

    def start(self, noisy: Column, noise: Noise) -> Column:
        return jnp.clip(noisy, *self._bounds())

    def propose(
        self, key: Array, noisy: Column, noise: Noise, count: int
    ) -> tuple[Points, Bool[Array, " draws"]]:
        uniforms = variates.uniform(key, (len(noisy), count))
        points = noise.truncated(noisy, *self._bounds()).icdf(uniforms)
        return points, self.contains(points)

    def sweep(self, key: Array, points: Points, noisy: Column, noise: Noise) -> Points:
        return self.propose(key, noisy, noise, points.shape[1])[0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Polytope(Support):
    """Counts, none negative, with `weights @ counts >= least`."""

    weights: Float[Array, "constraints statistics"]
    least: Float[Array, " constraints"]
    interior: Float[Array, " statistics"]

    def _slacks(self, points: Points) -> Array:
        return jnp.matmul(self.weights, points, precision="highest") - self.least[:, None]

    def contains(self, points: Points) -> Bool[Array, " draws"]:
        return (self._slacks(points) >= 0).all(0) & NON_NEGATIVE.contains(points)

    def start(self, noisy: Column, noise: Noise) -> Column:
        return self.interior[:, None]

    def propose(
        self, key: Array, noisy: Column, noise: Noise, count: int
    ) -> tuple[Points, Bool[Array, " draws"]]:
        points, _ = NON_NEGATIVE.propose(key, noisy, noise, count)
        return points, self.contains(points)

    def interval(
        self, points: Points, index: Array, noisy: Column, noise: Noise
    ) -> tuple[Array, Array]:
        down, up = linear_limits(self._slacks(points), self.weights[:, index])
        return jnp.maximum(points[index] + down, 0), points[index] + up


NON_NEGATIVE = Box(0.0, math.inf)


def linear_limits(
    slacks: Float[Array, "constraints draws"], gains: Float[Array, " constraints"]
) -> tuple[Array, Array]:
    """The least and greatest move that keeps every `slack + gain * move` from going negative."""
    gains = gains[:, None]
    used_up = -slacks / gains
    low = jnp.max(used_up, 0, initial=-jnp.inf, where=gains > 0)
    return low, jnp.min(used_up, 0, initial=jnp.inf, where=gains < 0)
