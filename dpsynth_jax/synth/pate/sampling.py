"""From distributions over bins to rows. Post-processing."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32, Int64

from dpsynth_jax.synth.columns.draw import UNIT_BITS

MASS_BITS = 30


def cumulate(probabilities: Float[Array, "*contexts bins"]) -> Int32[Array, "*contexts bins"]:
    """Running totals as integers, so that an empty bin is never drawn."""
    return jnp.cumsum((probabilities * 2**MASS_BITS).astype(jnp.int32), axis=-1)


def draw_bins(
    through: Int32[Array, "contexts bins"],
    context: Int32[Array, " rows"],
    uniforms: Int64[Array, " rows"],
) -> Int32[Array, " rows"]:
    """Search each row's context for the first bin whose running total passes its uniform."""
    width, flat = through.shape[1], through.ravel()
    first, last = context * width, context * width + width - 1
    steps = (width - 1).bit_length()

    def total(place: Array) -> Array:
        return flat.at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)

    goal = (((uniforms >> (UNIT_BITS - MASS_BITS)) * total(last)) >> MASS_BITS).astype(jnp.int32)

    def advance(step: Array, place: Array) -> Array:
        further = jnp.minimum(place + (1 << (steps - 1 - step)), last)
        return jnp.where(total(jnp.maximum(further - 1, first)) <= goal, further, place)

    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(steps), advance, first) - first
