"""Find the interval that holds an integer, in a step or two instead of a full binary search."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Int64

from dpsynth_jax.pytree import pytree
from dpsynth_jax.table.driver import take

GUIDE_BITS = 12


def bit_length(values: Array) -> Array:
    return values.dtype.itemsize * 8 - jax.lax.clz(values)


@pytree
class Lookup:
    """A guide table over equal slots gives the first interval that a value can be in."""

    starts: Int64[Array, "columns intervals"]
    shift: Int64[Array, "columns 1"]
    guide: Int32[Array, "columns slots"]
    steps: Int32[Array, " columns"]

    @classmethod
    def build(cls, starts: Int64[Array, "columns intervals"]) -> "Lookup":
        """`starts` ascend in each row, and the last lies above every value to be found."""
        offsets = starts - starts[:, :1]
        end = offsets[:, -1:]
        shift = jnp.maximum(bit_length(end - 1) - GUIDE_BITS, 0)
        slots = 2**GUIDE_BITS
        slot = jnp.where(offsets < end, (offsets + (1 << shift) - 1) >> shift, slots + 1)
        column = np.arange(len(starts))[:, None]
        begun = jnp.zeros((len(starts), slots + 1), jnp.int32).at[column, slot].add(1, mode="drop")
        guide = jnp.cumsum(begun[:, :slots], axis=1) - 1
        return cls(starts, shift, guide, bit_length(begun[:, 1:].max(axis=1)))

    def __call__(self, values: Int64[Array, "columns rows"]) -> Int32[Array, "columns rows"]:
        """The index of the last start at or below each value, which must be in range."""
        last, steps = self.starts.shape[1] - 1, self.steps.max()

        def advance(step: Array, index: Array) -> Array:
            further = jnp.minimum(index + (1 << (steps - 1 - step)), last)
            return jnp.where(take(self.starts, further) <= values, further, index)

        first = take(self.guide, (values - self.starts[:, :1]) >> self.shift)
        return jax.lax.fori_loop(np.int32(0), steps, advance, first)
