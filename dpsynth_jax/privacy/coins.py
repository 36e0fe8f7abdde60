"""Random primitives with no smallest probability, which a single float cannot give."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float64, Int64, UInt32, UInt64

from dpsynth_jax.pytree import pytree

WORD_BITS = 32


@pytree
class ZeroRuns:
    """The lengths of runs of zero bits, each geometric with ratio exactly 1/2.

    A run that fills its word stays open and goes on in the next word, so none is ever cut.
    """

    length: Int64[Array, "*runs"]
    open: Bool[Array, "*runs"]

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "ZeroRuns":
        return cls(jnp.zeros(shape, jnp.int64), jnp.ones(shape, bool))

    def extend(self, words: UInt32[Array, "*runs"]) -> "ZeroRuns":
        zeros = jax.lax.clz(words).astype(jnp.int64)
        return ZeroRuns(self.length + jnp.where(self.open, zeros, 0), self.open & (words == 0))


def join(high: UInt32[Array, "*n"], low: UInt32[Array, "*n"]) -> UInt64[Array, "*n"]:
    return (high.astype(jnp.uint64) << WORD_BITS) | low.astype(jnp.uint64)


def upper_half_uniform(bits: UInt64[Array, "*n"]) -> Float64[Array, "*n"]:
    """Uniform on the floats of [1/2, 1). Times 2^-run, it is a uniform of unlimited depth."""
    return 0.5 + (bits >> 12).astype(jnp.float64) * 2.0**-53
