"""A mixture of product distributions, in which any marginal is a matrix product."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float32


def product(spec: str, *factors: Array) -> Array:
    """`einsum` in full precision. A GPU's default has three digits, fewer than the counts do."""
    return jnp.einsum(spec, *factors, precision="highest")


class Mixture(NamedTuple):
    """Each component's probability of every bin, or of every feature."""

    weights: Float32[Array, " components"]
    probabilities: Float32[Array, "bins components"]

    @property
    def weighted(self) -> Float32[Array, "bins components"]:
        return self.probabilities * self.weights

    @property
    def shares(self) -> Float32[Array, "bins 1"]:
        return product("bk,k->b", self.probabilities, self.weights)[:, None]
